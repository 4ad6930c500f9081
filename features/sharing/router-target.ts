import { isIPv4 } from 'node:net';
import { staysPrivate } from '../../shared/addresses/private-services.js';
import { nodeWith, openAddresses } from '../../shared/addresses/shown-addresses.js';
import type { Reads } from '../../shared/allocator/cluster-state.js';
import { samePortsOf } from '../../shared/annotations/reader.js';
import type { Service } from '../../shared/kube/objects.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import { isLocal, keyOf } from '../../shared/kube/service.js';
import type { ClusterNode } from '../../shared/model/network.js';
import type { Pool } from '../../shared/model/pool.js';
import { allowsNamespace } from '../../shared/model/pool.js';
import { outsideName, outsideOf, portName } from '../../shared/model/ports.js';
import type { Problem } from '../../shared/model/problem.js';
import { storedIn } from '../../shared/outputs/output.js';
import type { GrantedPorts, Subject } from '../../shared/outputs/publisher.js';
import { rankOf } from '../../shared/util/rank.js';
import { ROUTER_ALLOW, routedAt, sharingKeyOf, visitorsOf } from './annotations.js';
import { gatewayAddresses } from './gateway-addresses.js';
import type { RoutedPort } from './mapping.js';
import { requestOutput } from './request-output.js';
import type { RouterRequest } from './router-request.js';
import { parseRouterRequest } from './router-request.js';

/** The IPv4 address that the router should forward to. */
export interface RouterTarget {
  address: string;
  node?: ClusterNode;
  /** Set if it is not one of the pool's addresses. Only the share's companion then forwards it, and it is never shown. */
  link?: RouterRequest['link'];
}

/** Whether a share in this pool gets a companion of its own. Otherwise the router leads to the Service's own ports. */
export function hasOwnWayIn({ capabilities }: Pool): boolean {
  return capabilities.localPolicy && capabilities.movesPorts;
}

export function mayUseRouter({ router }: Pool, { metadata }: Service): boolean {
  return allowsNamespace(router, metadata.namespace);
}

/** Why a Service that asks to be shared may not be, as far as its annotations and the config tell. */
export function refusalToShare(
  service: Service,
  { pool, isAnothers }: GrantedPorts,
  { dormant }: Reads<'dormant'>,
): Problem | undefined {
  const annotation = sharingKeyOf(service);
  const hasList = annotation === ROUTER_ALLOW;
  if (dormant.has(service, annotation)) return { code: 'dormant-annotation', annotation };
  if (staysPrivate(service)) return { code: 'router-stays-private' };
  if (!pool) return { code: 'router-no-pool' };
  const { namespace = '' } = service.metadata;
  if (!mayUseRouter(pool, service)) return { code: 'router-not-allowed', pool: pool.name, namespace };
  if (hasOwnWayIn(pool))
    return hasList && visitorsOf(service).length === 0 ? { code: 'router-no-visitors' } : undefined;
  const { dataPlane, capabilities } = pool;
  if (isAnothers || hasList) return { code: 'router-needs-kube-proxy', dataPlane, hasList };
  // Under `Cluster` a visitor from the Internet would reach the pod from a private address, which many apps trust.
  if (capabilities.localPolicy && isLocal(service)) return undefined;
  return { code: 'router-hides-visitors', dataPlane, fixable: capabilities.localPolicy };
}

/** The outside ports that the Service asks the router for now, and may. */
export function portsToMap(
  service: Service,
  granted: GrantedPorts,
  state: Reads<'dormant'>,
  now: number,
): RoutedPort[] {
  const { pool, grants } = granted;
  if (!pool?.router || refusalToShare(service, granted, state)) return [];
  const { keepFor } = pool.router;
  const wanted = routedAt(service, now);
  // An app under `same-port` tells its clients the outside number.
  const samePort = samePortsOf(service).ports;
  return grants
    .filter((grant) => wanted.has(portName(grant)))
    .map((grant) => {
      const isKept = keepFor.get(grant.port) === keyOf(service) && !samePort.has(portName(grant));
      return { ...outsideOf(grant), ...(isKept && grant.port !== grant.outside && { publicPort: grant.port }) };
    });
}

/** The Service for which `router.keepFor` keeps this port's public number, unless it is kept for this very port. */
export function keeperOf(port: RoutedPort, key: ServiceKey, { pool, grants }: GrantedPorts): ServiceKey | undefined {
  const keeper = port.publicPort ? undefined : pool?.router?.keepFor.get(port.port);
  const isOwnNumber = grants.some((grant) => grant.port === port.port && outsideName(grant) === portName(port));
  return keeper === key && isOwnNumber ? undefined : keeper;
}

/** `open` are the pool's addresses on which the Service is forwarded. The target stays the same while no other is better. */
export function routerTarget(
  { state, podNodes, outputs }: Subject,
  pool: Pool,
  open: string[],
): RouterTarget | undefined {
  const current = parseRouterRequest(storedIn(outputs, requestOutput))?.address;
  const ofPool = open
    .filter((address) => isIPv4(address))
    .map((address) => ({ address, node: nodeWith(address, state) }));
  const onGateway = ofPool.length > 0 ? gatewayAddresses(pool, open, state) : [];
  const rank = ({ address, node }: RouterTarget): string =>
    rankOf([
      node && !node.ready,
      node && pool.capabilities.localPolicy && podNodes && !podNodes.has(node.name),
      node && !state.nodeReports.byNode.has(node.name),
      node && !node.internalIPs.includes(address),
      address !== current,
    ]);
  return (onGateway.length > 0 ? onGateway : ofPool).sort((a, b) => rank(a).localeCompare(rank(b)))[0];
}

/** The one address on which a share's own companion forwards. */
export function targetOfWayIn(subject: Subject, pool: Pool): RouterTarget | undefined {
  const { service, state, podNodes } = subject;
  return routerTarget(subject, pool, openAddresses(service, pool, state, podNodes));
}
