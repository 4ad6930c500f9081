import { mayBePublic, publicAddressOfNodes } from '../../shared/addresses/private-services.js';
import type { ClusterState, Reads } from '../../shared/allocator/cluster-state.js';
import type { Service } from '../../shared/kube/objects.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import { keyOf } from '../../shared/kube/service.js';
import type { NodeReports } from '../../shared/model/node-reports.js';
import type { Pool } from '../../shared/model/pool.js';
import { familyOf, isPublicIPv4 } from '../../shared/util/ip.js';
import type { IngressController, IngressService } from './host-name.js';
import type { Controllers } from './routes/controller.js';
import { isFrontOf, leadsTo } from './routes/controller.js';
import { GATEWAY_LABELS } from './routes/gateway.js';
import type { Route } from './routes/route.js';
import { hostsServedBy } from './routes/served-hosts.js';
import type { Routing } from './routes/source.js';

// Who would get in through a name, beside those who reach the Service already.

/** For a controller that has no IngressClass, or whose class lacks its Helm labels. */
const CONTROLLER_APPS =
  /^(traefik|ingress-nginx|nginx-ingress|haproxy-ingress|kubernetes-ingress|contour|kong|istio-ingress(gateway)?)$/;

/** Whether it is the way into an ingress controller or a Gateway, and so no web app. */
export function isControllerService(service: Service, pools: Pool[], routing: Controllers): boolean {
  const { labels = {}, ownerReferences = [] } = service.metadata;
  return (
    [...GATEWAY_LABELS, 'cilium.io/ingress'].some((label) => labels[label] !== undefined) ||
    ownerReferences.some(({ kind }) => kind === 'Gateway') ||
    CONTROLLER_APPS.test(labels['app.kubernetes.io/name'] ?? labels.app ?? '') ||
    isFrontOf(service, pools, routing)
  );
}

/** A route of its owner's that leads to the Service's pods. It may have a login, which a second route would bypass. */
export function ownRouteTo(service: Service, { routes, services }: Routing): Route | undefined {
  const keys = [keyOf(service), ...(routes.hasBackends ? (services?.withSelectorOf(service) ?? []) : [])];
  return keys.flatMap((key) => routes.leadingTo(key))[0];
}

/** The Service through which the Internet reaches the controller.  */
export function publicServiceOf(
  { controllerServices }: IngressController,
  nodeReports: NodeReports,
  now: number,
): ServiceKey | undefined {
  return controllerServices.find(({ key, publicUntil }) => now < publicUntil || nodeReports.mayBeForwarded(key))?.key;
}

/**
 * For a controller that is not on the pool's addresses: a Service by which another load balancer gives it a public one.
 * Whoever turns on names for a pool of private addresses does not expect the Internet to reach them.
 */
export function withPublicAddress(
  { controllerServices }: IngressController,
  { isOffNodes }: IngressService,
  pool: Pool,
  { addresses }: Reads<'addresses'>,
): ServiceKey | undefined {
  if (!isOffNodes || addresses.coveredBy(pool).some(isPublicIPv4)) return undefined;
  return controllerServices.find(({ shown }) => shown.some(isPublicIPv4))?.key;
}

/**
 * For a name that must stay private: any public address that may lead to the controller. A node's counts whoever serves
 * the controller, since its host ports and node ports answer there.
 */
export function anyPublicAddress(
  { controllerServices }: IngressController,
  pool: Pool,
  state: Reads<'addresses' | 'network' | 'nodeReports'>,
): string | undefined {
  const families = controllerServices.flatMap((each) => each.families);
  const ofPool = state.addresses.coveredBy(pool).filter((address) => families.includes(familyOf(address)));
  const known = [...controllerServices.flatMap(({ shown }) => shown), ...ofPool, ...pool.publicAddresses];
  return known.find(mayBePublic) ?? publicAddressOfNodes(families, state);
}

/** The controllers that this Service leads to. */
export function controllersBehind(service: Service, routing: Routing | undefined): IngressController[] {
  const controllerService = { key: keyOf(service), selector: service.spec.selector };
  return [...(routing?.controllers.values() ?? [])].flatMap((each) =>
    !('code' in each) && leadsTo(controllerService, each) ? each : [],
  );
}

/** The names that are still routed, and that must end before the router may send visitors to this Service. */
export function privateNamesBehind(
  service: Service,
  { routing, names }: Pick<ClusterState, 'routing' | 'names'>,
): string[] {
  const controllers = controllersBehind(service, routing);
  if (!routing || controllers.length === 0) return [];
  return routing.routes
    .all()
    .filter((route) => route.writtenFor && !route.mayBePublic)
    .flatMap((route) =>
      controllers
        .flatMap((each) => hostsServedBy(each, route, routing))
        .filter((host) => names.holderOf(host) === route.writtenFor),
    );
}

/** The hosts that a visitor could ask for through this Service, if it is a controller's. */
export async function publicHostsBehind(
  service: Service,
  { config, routing, routeSource: source }: ClusterState,
): Promise<string[]> {
  if (!source) return [];
  if (!isControllerService(service, config.pools, routing ?? { classes: [], gateways: [], controllers: new Map() }))
    return [];
  const found = await source.controllerOf(service);
  const controllers = [...controllersBehind(service, routing), found.controller];
  // portlease ends its other names before the router is asked.
  const routes = source.routes.all().filter((route) => !route.writtenFor || route.mayBePublic);
  const hosts = routes.flatMap((route) => controllers.flatMap((each) => hostsServedBy(each, route, found.routing)));
  return [...new Set(hosts)].sort();
}
