import { ASSIGNED_POOL, ROUTER } from '../annotations/names.js';
import { LOAD_BALANCERS } from '../cluster/list-services.js';
import { isLoadBalancer, trimmed } from '../cluster/trim.js';
import type { Api } from '../kube/api.js';
import type { Service } from '../kube/objects.js';
import { pathOf, servicePath } from '../kube/paths.js';
import type { ServiceKey } from '../kube/service.js';
import { annotationOf, ingressOf, keyOf, portsOf, splitKey, statusAddresses } from '../kube/service.js';
import { isCompanion } from '../model/classes.js';
import type { IngressController, IngressFault, IngressService } from '../model/host-name.js';
import { WEB_PORTS } from '../model/host-name.js';
import type { Pool } from '../model/pool.js';
import { matches } from '../model/pool.js';
import { rankOf } from '../util/rank.js';
import type { PodSummary } from './controller-pods.js';
import { exclusiveRouteClass, listPodsIn } from './controller-pods.js';
import type { ClassSummary } from './ingress-class.js';
import { isOfRelease } from './ingress-class.js';
import type { Route } from './route.js';
import type { RouteIndex } from './route-index.js';

/** The ingress controllers that the cluster has, and the one that each pool's names lead to. */
export interface Controllers {
  classes: ClassSummary[];
  /** By pool. */
  controllers: Map<string, IngressController | IngressFault>;
}

interface Known {
  classes: ClassSummary[];
  routes: RouteIndex;
  /** Whether Traefik's CRD is installed. */
  hasTlsRoutes: boolean;
}

export function summarizeIngressService(service: Service): IngressService {
  return {
    key: keyOf(service),
    shown: statusAddresses(service),
    families: service.spec.ipFamilies ?? ['IPv4'],
    selector: service.spec.selector,
    asksForRouter: (annotationOf(service, ROUTER)?.toLowerCase() ?? 'false') !== 'false',
  };
}

/** The controller that routes a pool's names. */
export async function findController(api: Api, pool: Pool, known: Known): Promise<IngressController | IngressFault> {
  const { ingressClass, ingressService } = pool.hostNames ?? {};
  const eligible = known.classes.filter(({ name }) => (ingressClass ?? name) === name);
  const candidates = await Promise.all(
    eligible.map(async (found) => {
      const services = await listServicesOf(api, found, ingressService);
      return { found, services, rank: rankClass(found, services, pool, known.routes) };
    }),
  );
  const [best, second] = candidates.sort((a, b) => a.rank.localeCompare(b.rank));
  if (!best || best.rank === second?.rank)
    return { code: 'no-ingress-class', asked: ingressClass, known: known.classes.map(({ name }) => name) };
  const { name: className, isTraefik } = best.found;
  const services = best.services.map(summarizeIngressService);
  const namespaces = [...new Set(best.services.map(({ metadata }) => metadata.namespace))];
  if (services.length === 0) return { code: 'no-ingress-service', className, asked: ingressService };

  const [pods, neighbours] = await Promise.all([
    Promise.all(namespaces.map((namespace) => listPodsIn(api, namespace))),
    Promise.all(
      namespaces.map((namespace) =>
        api.list(pathOf('Service', namespace), { query: LOAD_BALANCERS }, (service) =>
          isCompanion(service) ? [] : summarizeIngressService(service),
        ),
      ),
    ),
  ]);
  const isOwn = (pod: PodSummary): boolean => services.some((service) => selects(service, pod));
  const own = pods.flat().filter(isOwn);
  const controller = {
    className,
    isTraefik,
    services,
    pods: own.map(({ namespace, labels }) => ({ namespace, labels })),
  };
  const rivals = known.classes.filter((each) => each.isTraefik && each !== best.found);
  const tlsRouteClass =
    isTraefik && known.hasTlsRoutes
      ? exclusiveRouteClass(
          own[0]?.routeClass,
          (await Promise.all(rivals.map((each) => routeClassOf(api, each, isOwn)))).flat(),
        )
      : undefined;
  return {
    ...controller,
    routeKinds: { http: 'Ingress', https: tlsRouteClass === undefined ? undefined : 'IngressRouteTCP' },
    fronts: neighbours.flat(2).filter((service) => leadsTo(service, controller)),
    tlsRouteClass,
  };
}

/** Only the class whose Service has port 80 can work. Beyond that, the one in use stays, whichever is the default. */
function rankClass(found: ClassSummary, services: Service[], pool: Pool, routes: RouteIndex): string {
  const hasWebPort = (service: Service): boolean =>
    (annotationOf(service, ASSIGNED_POOL) ?? pool.name) === pool.name &&
    ingressOf(service).some(({ ports = portsOf(service) }) => ports.some(({ port }) => port === WEB_PORTS.http));
  const isInUse = ({ writtenFor, className, hosts }: Route): boolean =>
    writtenFor !== undefined &&
    className === found.name &&
    hosts.some((host) => host.endsWith(`.${pool.hostNames?.domain}`));
  return rankOf([
    !services.some(hasWebPort),
    !services.some(({ metadata }) => isOfRelease(metadata, found)),
    !routes.all().some(isInUse),
    !found.isDefault,
  ]);
}

async function listServicesOf(api: Api, found: ClassSummary, named: ServiceKey | undefined): Promise<Service[]> {
  if (named) {
    const service = await api.get(servicePath(named));
    return service && isLoadBalancer(service) ? [service] : [];
  }
  // The API server has validated these as labels, so they can't add terms to the selector.
  const labelSelector = Object.entries(found.helmLabels)
    .map((label) => label.join('='))
    .join();
  const query = { ...LOAD_BALANCERS, labelSelector };
  return labelSelector ? api.list(pathOf('Service', found.releaseNamespace), { query }, trimmed) : [];
}

/** That of the Traefik behind another IngressClass. The list is empty if it is the same Traefik. */
async function routeClassOf(
  api: Api,
  found: ClassSummary,
  isOwn: (pod: PodSummary) => boolean,
): Promise<(PodSummary['routeClass'] | undefined)[]> {
  const pod = (await listPodsIn(api, found.releaseNamespace)).find((each) => isOfRelease(each, found));
  return pod && isOwn(pod) ? [] : [pod?.routeClass];
}

function selects(
  { key, selector = {} }: Pick<IngressService, 'key' | 'selector'>,
  pod: Pick<PodSummary, 'namespace' | 'labels'>,
): boolean {
  return (
    splitKey(key).namespace === pod.namespace &&
    Object.keys(selector).length > 0 &&
    matches({ matchLabels: selector }, pod.labels)
  );
}

/** Whether a Service leads to the controller's pods. Selectors alone tell if one of the two only narrows the other. */
export function leadsTo(
  service: Pick<IngressService, 'key' | 'selector'>,
  { services, pods }: Pick<IngressController, 'services' | 'pods'>,
): boolean {
  const asPod = ({ key, selector = {} }: typeof service): IngressController['pods'][number] => ({
    namespace: splitKey(key).namespace,
    labels: selector,
  });
  return (
    services.some((own) => own.key === service.key || selects(own, asPod(service)) || selects(service, asPod(own))) ||
    pods.some((pod) => selects(service, pod))
  );
}

/** Whether it is a Service of an ingress controller that has a class, or that a pool's names lead to. */
export function isFrontOf(service: Service, pools: Pool[], { classes, controllers }: Controllers): boolean {
  const summary = { key: keyOf(service), selector: service.spec.selector };
  return (
    pools.some(({ hostNames }) => hostNames?.ingressService === summary.key) ||
    classes.some((each) => isOfRelease(service.metadata, each)) ||
    [...controllers.values()].some((each) => !('code' in each) && leadsTo(summary, each))
  );
}
