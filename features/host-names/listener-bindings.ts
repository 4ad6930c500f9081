import { nodeWith } from '../../shared/addresses/shown-addresses.js';
import type { Reads } from '../../shared/allocator/cluster-state.js';
import { isForwarded } from '../../shared/allocator/ownership.js';
import { OUTPUT_SUFFIX } from '../../shared/annotations/names.js';
import type { Service } from '../../shared/kube/objects.js';
import { keyOf, splitKey } from '../../shared/kube/service.js';
import type { LeaseView } from '../../shared/model/lease.js';
import type { Pool } from '../../shared/model/pool.js';
import type { Problem } from '../../shared/model/problem.js';
import type { HostNameProblem, IngressController, IngressService, Listener, Scheme } from './host-name.js';
import { WEB_PORTS } from './host-name.js';
import { takesName } from './routes/gateway.js';
import type { Routing } from './routes/source.js';

/** How a browser's request for a name reaches the Service's port for one scheme. */
export interface ListenerBinding {
  scheme: Scheme;
  ingress: IngressService;
  /** Under a Gateway: the listeners that it comes through. */
  listeners: Listener[];
}

interface ControllerInPool {
  controller: IngressController;
  pool: Pool;
  leases: LeaseView;
  state: Reads<'config' | 'addresses' | 'network'>;
}

/** For each scheme: the way in, or what closes it. */
export function listenerBindingsFor(
  service: Service,
  name: string,
  schemes: Scheme[],
  where: ControllerInPool,
  { routes }: Routing,
): (ListenerBinding | Problem)[] {
  const { controller } = where;
  const bindingFor = (scheme: Scheme, isPassedThrough = false): ListenerBinding | Problem => {
    if (scheme === 'https' && where.pool.hostNames?.routeAnnotations) return { code: 'tls-bypasses-annotations' };
    const kind = controller.routeKinds[scheme];
    if (!kind) return { code: 'no-tls-passthrough', gateway: controller.gateway?.key };
    const route = routes.named(kind, keyOf(service) + OUTPUT_SUFFIX);
    if (route && !route.writtenFor) return { code: 'output-name-taken', kind, name: splitKey(route.key).name };
    if (!controller.gateway) {
      const ingress = holderOfWebPort(scheme, where);
      return 'code' in ingress ? ingress : { scheme, ingress, listeners: [] };
    }
    // A listener that ends TLS would hide the app's own certificate.
    const suitable = controller.gateway.listeners.filter(
      (each) => each.takes === kind && takesName(each, name) && !(isPassedThrough && each.scheme === 'https'),
    );
    return throughListeners(service, name, scheme, suitable, where);
  };
  const tls = schemes.includes('https') ? [bindingFor('https')] : [];
  return [
    ...(schemes.includes('http')
      ? [
          bindingFor(
            'http',
            tls.some((each) => !('code' in each)),
          ),
        ]
      : []),
    ...tls,
  ];
}

function throughListeners(
  { metadata }: Service,
  name: string,
  scheme: Scheme,
  suitable: Listener[],
  where: ControllerInPool,
): ListenerBinding | HostNameProblem {
  const gateway = where.controller.gateway?.key ?? '';
  // Whether a selector picks the namespace is left for the Gateway to say, which also sees its labels change.
  const admitting = suitable.filter(
    ({ from }) => from !== 'Same' || splitKey(gateway).namespace === metadata.namespace,
  );
  const listeners = admitting.filter((each) => !('code' in holderOfWebPort(each.scheme, where)));
  const [listener] = [...listeners, ...admitting, ...suitable];
  if (!listener)
    return scheme === 'https' ? { code: 'no-tls-passthrough', gateway } : { code: 'no-listener', name, gateway };
  if (admitting.length === 0)
    return { code: 'listener-refuses', name, gateway, listener, reason: 'NotAllowedByListeners' };
  const ingress = holderOfWebPort(listener.scheme, where);
  return 'code' in ingress ? ingress : { scheme, ingress, listeners };
}

/** A browser calls the scheme's own port, so a name leads to the right app only if the controller's Service has that. */
export function holderOfWebPort(scheme: Scheme, where: ControllerInPool): IngressService | HostNameProblem {
  const { pool, leases } = where;
  const { services } = where.controller;
  const port = WEB_PORTS[scheme];
  const lease = leases.at(pool.name, port, 'TCP');
  const holder = lease?.state === 'bound' || lease?.state === 'foreign' ? lease.holder : undefined;
  const onPool = services.find(({ key }) => key === holder);
  if (onPool) return onPool;
  const elsewhere = services.find((each) => each.webPorts.includes(port) && isOffNodes(each, where));
  if (elsewhere) return { ...elsewhere, isOffNodes: true };
  return { code: 'web-port-not-ingress', port, holder, ingress: services[0]?.key ?? '' };
}

/** Whether its addresses are another load balancer's own, as MetalLB's are, so that no lease says who has a port there. */
function isOffNodes({ key, shown }: IngressService, { leases, state }: ControllerInPool): boolean {
  const ofPools = state.config.pools.flatMap((pool) => state.addresses.reachOf(pool));
  // A lease shows that it is on a pool's address, although its status has one that a node has lost, or the router's.
  const hasLease = leases.of(key).some((lease) => lease.state === 'foreign' || isForwarded(lease));
  return !hasLease && !shown.some((address) => ofPools.includes(address) || nodeWith(address, state));
}

/** The controller's Service, if it has port 80 or 443. A Gateway may listen for HTTPS alone. */
export function webServiceOf(where: ControllerInPool): IngressService | HostNameProblem {
  const [plain, tls] = [holderOfWebPort('http', where), holderOfWebPort('https', where)];
  return 'code' in plain && where.controller.gateway && !('code' in tls) ? tls : plain;
}
