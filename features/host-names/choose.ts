import { staysPrivate } from '../../shared/addresses/private-services.js';
import type { ClusterState, Reads } from '../../shared/allocator/cluster-state.js';
import type { Service } from '../../shared/kube/objects.js';
import { annotationOf, keyOf, sourceRangesOf } from '../../shared/kube/service.js';
import type { LeaseView } from '../../shared/model/lease.js';
import type { Pool } from '../../shared/model/pool.js';
import { allowsNamespace, ownNumber } from '../../shared/model/pool.js';
import type { Grant } from '../../shared/model/ports.js';
import type { Problem } from '../../shared/model/problem.js';
import type { GrantedPorts } from '../../shared/outputs/publisher.js';
import type { HostRequest } from './annotations.js';
import { assignedName, assignedUrls, HOST, hostRequestOf } from './annotations.js';
import { certificateProblem } from './certificates.js';
import { withCurrentAddresses } from './controller-addresses.js';
import { anyPublicAddress, isControllerService, ownRouteTo, publicServiceOf, withPublicAddress } from './exposure.js';
import type { HostName, IngressController, IngressFault, IngressService, Scheme } from './host-name.js';
import { LOCAL_DOMAIN, SCHEMES } from './host-name.js';
import type { ListenerBinding } from './listener-bindings.js';
import { holderOfWebPort, listenerBindingsFor } from './listener-bindings.js';
import { namesOnLan } from './mdns/node-record.js';
import type { Asker } from './pick.js';
import { candidatesFor, earlierName, pickName } from './pick.js';
import { describeRoute } from './routes/route.js';
import { MAX_ENTRIES_PER_NAMESPACE } from './routes/route-index.js';
import type { Routing } from './routes/source.js';

/** A Service's host name, or why it gets none. */
export interface Naming {
  hostName?: HostName;
  /** The name that it holds. It keeps one with no `hostName` while its ports or the controller are missing. */
  name?: string;
  problems: Problem[];
}

export const NO_NAME: Naming = { problems: [] };

/** Names a Service by the ports that it was granted. Pure. The rules are in docs/reference/name-rules.md. */
export function chooseHostName(
  service: Service,
  granted: GrantedPorts,
  state: ClusterState,
  leases: LeaseView,
  now: number,
): Naming {
  const { pool, grants } = granted;
  const request = requestOf(service, granted, state);
  if (!request) return NO_NAME;
  if ('code' in request) return refuse(request);
  if (!pool) return refuse({ code: 'no-pool' });
  const { namespace = '' } = service.metadata;
  const { routing } = state;
  const controller = routing?.controllers.get(pool.name);
  const isAllowed = allowsNamespace(pool.hostNames, namespace) || staysPrivate(service);
  if (!pool.hostNames || !routing || !controller || !isAllowed)
    return refuseIfAsked(request, { code: 'host-not-allowed', pool: pool.name, namespace });
  const wanted = wantedSchemes(request, grants, pool);
  if (wanted.length === 0 && grants.length > 0) return NO_NAME;
  if (!pool.hostNames.automatic && !hasConsent(service, request)) return NO_NAME;

  // The ingress controller would let in everyone who reaches it.
  if (sourceRangesOf(service).length > 0) return refuseIfAsked(request, { code: 'host-has-source-ranges' });
  const isOfController = isControllerService(service, state.config.pools, routing);
  if (isOfController && !request.isExplicit) return NO_NAME;
  const obstacle = request.isExplicit ? undefined : obstacleToUnaskedName(service, routing);
  if (obstacle) return refuse(obstacle);

  const { domain } = pool.hostNames;
  return nameFor({ service, request, wanted, isOfController, pool, domain, routing, state, leases }, controller, now);
}

/** Another load balancer's Service gets a name only by asking. One of portlease's with no pool has a refusal already. */
function requestOf(
  service: Service,
  { pool, isAnothers }: GrantedPorts,
  { dormant }: Reads<'dormant'>,
): HostRequest | Problem | undefined {
  const asks = annotationOf(service, HOST) !== undefined;
  const counts = isAnothers ? asks : pool && (asks || pool.hostNames);
  const request = counts ? hostRequestOf(service) : undefined;
  return request && dormant.has(service, HOST) ? { code: 'dormant-annotation', annotation: HOST } : request;
}

/** A Service that its pool allows a name, and all that the choice depends on. */
interface Applicant {
  service: Service;
  request: HostRequest;
  /** The schemes that the name is to serve. There are none while the Service has no ports. */
  wanted: Scheme[];
  isOfController: boolean;
  pool: Pool;
  domain: string;
  routing: Routing;
  state: ClusterState;
  leases: LeaseView;
}

/** The names that one Service could have. */
interface Options {
  asker: Asker;
  /** The best first. */
  candidates: string[];
  /** The one that it has or had. */
  earlier?: string;
}

function refuse(problem: Problem): Naming {
  return { problems: [problem] };
}

/** An owner who did not ask for a name is not told why there is none. */
function refuseIfAsked({ isExplicit }: HostRequest, problem: Problem): Naming {
  return isExplicit ? refuse(problem) : NO_NAME;
}

/** A Service that its owner routes already, or may, gets a name only by asking. */
function obstacleToUnaskedName(service: Service, routing: Routing): Problem | undefined {
  const ownRoute = ownRouteTo(service, routing);
  if (ownRoute) return { code: 'host-has-own-route', route: describeRoute(ownRoute) };
  const { namespace = '' } = service.metadata;
  if (routing.routes.isWhole(namespace)) return undefined;
  return { code: 'too-many-routes', namespace, limit: MAX_ENTRIES_PER_NAMESPACE };
}

/** In a restore the apps may come before their ports or the controller, and each must keep the name that it had. */
function nameFor(applicant: Applicant, controller: IngressController | IngressFault, now: number): Naming {
  const { service, request, wanted, domain, routing, state } = applicant;
  const candidates = candidatesFor(service, request, domain);
  if ('code' in candidates) return refuse(candidates);
  const { names, nodeReports } = state;
  const asker = { service, names, routes: routing.routes, gateways: routing.gateways, nodeReports, now };
  const earlier = earlierName(asker, candidates);
  if (wanted.length === 0) return { name: earlier, problems: [] };
  if ('code' in controller) return { name: earlier, problems: [controller] };
  if (routing.unreadable && !earlier) return refuse({ code: 'routes-unreadable', kind: routing.unreadable });
  return routeThrough(controller, applicant, { asker, candidates, earlier });
}

/** Picks the name, and finds the way from the controller to each of the Service's ports. */
function routeThrough(controller: IngressController, applicant: Applicant, options: Options): Naming {
  const { service, request, wanted, isOfController, pool, domain, routing, state, leases } = applicant;
  const { asker, candidates, earlier } = options;
  const [best = ''] = candidates;
  const { name, problems } = pickName(asker, candidates);
  const bindings = listenerBindingsFor(service, name ?? best, wanted, { controller, pool, leases, state }, routing);
  const open = bindings.filter((each): each is ListenerBinding => !('code' in each));
  const closed = bindings
    .filter((each) => 'code' in each)
    .filter(({ code }) => request.isExplicit || (code !== 'no-tls-passthrough' && code !== 'tls-bypasses-annotations'));
  if (!open[0]) return { name: earlier, problems: closed.slice(0, 1) };
  const ingress = withCurrentAddresses(open[0].ingress, pool, state, leases);

  const exposure = whyExposed(applicant, controller, ingress, earlier ?? best, asker.now);
  if (exposure) return refuse(exposure);

  if (!name) return { problems };
  const ports = Object.fromEntries(open.map(({ scheme }) => [scheme, request.ports[scheme]]));
  const listeners = Object.fromEntries(open.map((each) => [each.scheme, each.listeners]));
  const isTakenOnLan = namesOnLan(state.nodeReports).get(name) === 'taken';
  const mayBePublic = hasConsent(service, request) && domain !== LOCAL_DOMAIN;
  const hostName: HostName = {
    ...{ name, ports, listeners, controller, ingress, isTakenOnLan, mayBePublic, isOfController },
    routeAnnotations: pool.hostNames?.routeAnnotations,
    certificate: ports.http ? certificateFor(name, controller, applicant) : undefined,
  };
  if (isTakenOnLan) return { name, hostName, problems: [{ code: 'host-taken-on-lan', name }] };
  const refusedRoutes = closed.filter(({ code }) => code === 'output-name-taken' || code === 'listener-refuses');
  return { name, hostName, problems: [...problems, ...refusedRoutes] };
}

/** Whether its owner's request counts as consent to a name that the Internet may reach. */
function hasConsent(service: Service, { isExplicit }: HostRequest): boolean {
  return isExplicit && !staysPrivate(service);
}

/** Set if the name would let in visitors from the Internet, and may not. */
function whyExposed(
  { service, request, pool, domain, state }: Applicant,
  controller: IngressController,
  ingress: IngressService,
  name: string,
  now: number,
): Problem | undefined {
  const shared =
    publicServiceOf(controller, state.nodeReports, now) ?? withPublicAddress(controller, ingress, pool, state);
  if (staysPrivate(service)) {
    const through = shared ?? anyPublicAddress(controller, pool, state);
    return through ? { code: 'host-stays-private', through } : undefined;
  }
  if (!shared) return undefined;
  if (domain === LOCAL_DOMAIN) return { code: 'local-name-on-public-ingress', name, ingress: shared };
  return request.isExplicit ? undefined : { code: 'host-needs-consent', ingress: shared };
}

function certificateFor(name: string, controller: IngressController, applicant: Applicant): HostName['certificate'] {
  const { service, pool, routing, state, leases } = applicant;
  const issuer = pool.hostNames?.clusterIssuer;
  if (!issuer) return undefined;
  if ('code' in holderOfWebPort('https', { controller, pool, leases, state }))
    return { issuer, problem: { code: 'no-https-port', name, ingress: controller.services[0]?.key ?? '' } };
  return { issuer, problem: certificateProblem(keyOf(service), name, issuer, routing.certificates) };
}

/** A name that nobody asked for stands in only for a port that was moved. */
function wantedSchemes({ ports, isExplicit, name }: HostRequest, grants: Grant[], pool: Pool): Scheme[] {
  const isAsked = isExplicit || name !== undefined;
  return SCHEMES.filter((scheme) =>
    grants.some(
      ({ port, protocol, outside }) =>
        protocol === 'TCP' && port === ports[scheme] && (isAsked || outside !== ownNumber(pool, port)),
    ),
  );
}

/** For a Service whose pool is unknown: whether nothing that its owner has changed ends its route. */
export function keepsHostName(service: Service): boolean {
  const request = hostRequestOf(service);
  const name = assignedName(service);
  if (!request || 'code' in request || !name || sourceRangesOf(service).length > 0) return false;
  const ports = Object.values(request.ports).map((port) => `${port}/TCP`);
  return (
    `${name}.`.startsWith(request.name ? `${request.name}.` : service.metadata.name) &&
    [...assignedUrls(service).keys()].every((port) => ports.includes(port))
  );
}
