import { statusPorts } from '../../../shared/allocator/service-status.js';
import { publicUntil } from '../../../shared/annotations/limits.js';
import { LOAD_BALANCERS } from '../../../shared/cluster/list-services.js';
import type { Api } from '../../../shared/kube/api.js';
import type { Service } from '../../../shared/kube/objects.js';
import { pathOf } from '../../../shared/kube/paths.js';
import { keyOf, splitKey, statusAddresses } from '../../../shared/kube/service.js';
import { isCompanion } from '../../../shared/model/classes.js';
import type { Pool } from '../../../shared/model/pool.js';
import { matches } from '../../../shared/model/pool.js';
import { keyForIngressOnly } from '../config.js';
import type { IngressController, IngressFault, IngressService } from '../host-name.js';
import { isWebPort } from '../host-name.js';
import type { Chosen, Known } from './choose-controller.js';
import { chooseController } from './choose-controller.js';
import type { PodSummary } from './controller-pods.js';
import { classesServed, exclusiveRouteClass, listPodsIn } from './controller-pods.js';
import { objectsAt, textsIn } from './fields.js';
import type { GatewaySummary } from './gateway.js';
import { isServiceOfGateway, webListeners } from './gateway.js';
import type { ClassSummary } from './ingress-class.js';
import { isOfRelease } from './ingress-class.js';

/** The ingress controllers that the cluster has, and the one that each pool's names lead to. */
export interface Controllers {
  classes: ClassSummary[];
  gateways: GatewaySummary[];
  /** By pool. */
  controllers: Map<string, IngressController | IngressFault>;
}

export function summarizeIngressService(service: Service): IngressService {
  return {
    key: keyOf(service),
    shown: statusAddresses(service),
    families: service.spec.ipFamilies ?? ['IPv4'],
    selector: service.spec.selector,
    publicUntil: publicUntil(service),
    hasClass: service.spec.loadBalancerClass !== undefined,
    webPorts: statusPorts(service).flatMap(({ port, protocol }) => (protocol === 'TCP' && isWebPort(port) ? port : [])),
  };
}

/** The controller that routes a pool's names. */
export async function findController(api: Api, pool: Pool, known: Known): Promise<IngressController | IngressFault> {
  const chosen = await chooseController(api, pool, known);
  if ('code' in chosen) return chosen;
  const { ingressClass, gateway } = chosen;
  // A login that silently did nothing would be worse than no name.
  const key = keyForIngressOnly(pool.hostNames);
  if (gateway && key) return { code: 'not-under-gateway', key, through: gateway.key };
  const services = chosen.services.map(summarizeIngressService);
  const namespaces = [...new Set(chosen.services.map(({ metadata }) => metadata.namespace))];
  const [pods, neighbours, isTraefik] = await Promise.all([
    Promise.all(namespaces.map((namespace) => listPodsIn(api, namespace))),
    Promise.all(
      namespaces.map((namespace) =>
        api.list(pathOf('Service', namespace), { query: LOAD_BALANCERS }, (service) =>
          isCompanion(service) ? [] : summarizeIngressService(service),
        ),
      ),
    ),
    ingressClass?.isTraefik ?? isTraefikClass(api, gateway?.className),
  ]);
  const isOwn = (pod: PodSummary): boolean => services.some((service) => selects(service, pod));
  const own = pods.flat().filter(isOwn);
  const reached = { services, pods: own.map(({ namespace, labels }) => ({ namespace, labels })) };
  const controller = {
    ...reached,
    isTraefik,
    controllerServices: neighbours.flat(2).filter((service) => leadsTo(service, reached)),
    serves: routesServed(chosen, known, isTraefik, own[0]?.routeClass),
  };

  if (gateway) {
    const only = pool.hostNames?.gateway?.listener;
    const listeners = webListeners(gateway.listeners, chosen.services, own).filter(
      ({ name }) => (only ?? name) === name,
    );
    const routeKinds = { http: 'HTTPRoute', https: known.kinds.find((kind) => kind === 'TLSRoute') } as const;
    return { ...controller, routeKinds, gateway: { key: gateway.key, listeners } };
  }
  const otherTraefiks = known.classes.filter((each) => each.isTraefik && each !== ingressClass);
  const tlsRouteClass =
    isTraefik && known.kinds.includes('IngressRouteTCP')
      ? exclusiveRouteClass(
          own[0]?.routeClass,
          (await Promise.all(otherTraefiks.map((each) => routeClassOf(api, each, isOwn)))).flat(),
        )
      : undefined;
  const routeKinds = { http: 'Ingress', https: tlsRouteClass === undefined ? undefined : 'IngressRouteTCP' } as const;
  return { ...controller, routeKinds, className: ingressClass?.name, tlsRouteClass };
}

async function isTraefikClass(api: Api, name: string | undefined): Promise<boolean> {
  const found = name && (await api.get(pathOf('GatewayClass', undefined, name)));
  return textsIn(objectsAt(found, 'spec'), 'controllerName').includes('traefik.io/gateway-controller');
}

/** One controller may have several classes and Gateways. They are told by having the same Service. */
function routesServed(
  { ingressClass, gateway, services }: Chosen,
  { classes, gateways }: Pick<Known, 'classes' | 'gateways'>,
  isTraefik: boolean,
  routeClass: PodSummary['routeClass'] = '',
): IngressController['serves'] {
  const own = classes.filter(
    (each) => each === ingressClass || services.some(({ metadata }) => isOfRelease(metadata, each)),
  );
  // Traefik needs no IngressClass, for an Ingress with no class or with the class `traefik`.
  const implied = classesServed(isTraefik && '').filter((name) => classes.every((each) => each.name !== name));
  return {
    ingressClasses: [...own.flatMap(({ name, isDefault }) => (isDefault ? [name, ''] : name)), ...implied],
    traefikClasses: classesServed(isTraefik && routeClass),
    gateways: gateways
      .filter((each) => each === gateway || services.some((service) => isServiceOfGateway(service, each)))
      .map(({ key }) => key),
  };
}

export async function routesServedThrough(
  api: Api,
  service: Service,
  known: Controllers,
): Promise<IngressController['serves']> {
  const pods = await listPodsIn(api, service.metadata.namespace);
  const pod = pods.find((each) => selects(summarizeIngressService(service), each));
  const isTraefik =
    service.metadata.labels?.['app.kubernetes.io/name'] === 'traefik' ||
    known.classes.some((each) => each.isTraefik && isOfRelease(service.metadata, each));
  return routesServed({ services: [service] }, known, isTraefik, pod?.routeClass);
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

/** Whether it is a Service of an IngressClass or a Gateway, or of what a pool's names lead to. */
export function isFrontOf(service: Service, pools: Pool[], { classes, gateways, controllers }: Controllers): boolean {
  const summary = { key: keyOf(service), selector: service.spec.selector };
  return (
    pools.some(({ hostNames }) => hostNames?.ingressService === summary.key) ||
    classes.some((each) => isOfRelease(service.metadata, each)) ||
    gateways.some((each) => isServiceOfGateway(service, each)) ||
    [...controllers.values()].some((each) => !('code' in each) && leadsTo(summary, each))
  );
}
