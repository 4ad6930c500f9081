import type { Reads } from '../../shared/allocator/cluster-state.js';
import { hasPodOnPort } from '../../shared/allocator/ownership-rule.js';
import type { Service } from '../../shared/kube/objects.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import { keyOf, portsOf } from '../../shared/kube/service.js';
import type { LeaseView } from '../../shared/model/lease.js';
import type { Config, Pool } from '../../shared/model/pool.js';
import { COME_BACK_MS } from '../../shared/model/pool.js';
import type { PortUser } from '../../shared/model/port-user.js';
import type { Port } from '../../shared/model/ports.js';
import { portName } from '../../shared/model/ports.js';
import { serviceLbLabel } from './labels.js';
import { serviceLbNodes } from './service-lb-nodes.js';

// What the cluster shows of k3s's ServiceLB, which serves a Service with one pod a node that has its ports as host ports.

export const SERVICELB_NAMESPACE = 'kube-system';

/** Whether ServiceLB would serve it too, unless it is kept from that. */
export function isBesideServiceLb({ spec }: Service, { defaultClass }: Config): boolean {
  return defaultClass === 'conflicts' && !spec.loadBalancerClass;
}

/** The Service for which ServiceLB runs this pod, if it is one of its pods. Only an admin can make one in its namespace. */
export function serviceLbOwnerOf({ name: pod, labels }: PortUser): ServiceKey | undefined {
  const name = pod?.startsWith(`${SERVICELB_NAMESPACE}/`) ? serviceLbLabel(labels, 'svcname') : undefined;
  return name && `${serviceLbLabel(labels, 'svcnamespace')}/${name}`;
}

/** Another pod with this host port on a node where ServiceLB would run the Service's, so that the two can't both start. */
export function podInTheWay(service: Service, port: Port, state: Reads<'usedPorts' | 'network'>): PortUser | undefined {
  const { nodes } = state.network;
  const isLeftOut = (name: string | undefined): boolean =>
    nodes.some((node) => node.name === name && !serviceLbNodes(nodes, service.metadata.labels).includes(node));
  return state.usedPorts
    .at(port)
    .map(({ user }) => user)
    .find(
      (user) =>
        user.kind === 'pod' && !user.goneAt && serviceLbOwnerOf(user) !== keyOf(service) && !isLeftOut(user.node),
    );
}

/** Whether another pod has taken this port before ServiceLB could start any pod for the Service. */
export function isBlocked(service: Service, port: Port, state: Reads<'usedPorts' | 'network'>): boolean {
  return !hasPodOnPort(service, port, state) && podInTheWay(service, port, state) !== undefined;
}

/**
 * Whether the pod in its way is one of ServiceLB's, on a port that the ledger has just given to this Service. That pod's
 * own Service is then most likely gone, and it follows within seconds.
 */
export function awaitsOldPod(
  service: Service,
  port: Port,
  state: Reads<'usedPorts' | 'network'>,
  leases: LeaseView,
  now: number,
): boolean {
  const pod = podInTheWay(service, port, state);
  if (!pod || !serviceLbOwnerOf(pod) || !service.metadata.uid) return false;
  return leases
    .of(keyOf(service))
    .filter((lease) => portName(lease) === portName(port) && now < lease.since + COME_BACK_MS)
    .some((lease) => lease.state === 'reserved' || lease.state === 'foreign');
}

/** The pools whose addresses ServiceLB would open the Service's ports on. A host port answers on all of a node's. */
export function poolsReachedBy(service: Service, state: Reads<'config' | 'addresses' | 'network'>): Pool[] {
  const { config, addresses, network } = state;
  const nodes = serviceLbNodes(network.nodes, service.metadata.labels);
  // It may get any node later, and ServiceLB then opens its ports with no review.
  if (nodes.length === 0) return config.pools;
  return config.pools.filter((pool) => nodes.some(({ name }) => addresses.overlaps(pool, name, undefined)));
}

/** Whether `lbpool` keeps the Service off some of ServiceLB's nodes. */
export function isOnSomeNodes({ metadata }: Service, { network: { nodes } }: Reads<'network'>): boolean {
  return serviceLbNodes(nodes, metadata.labels).length < serviceLbNodes(nodes).length;
}

/** Whether portlease forwards one of its ports for another Service, whose traffic ServiceLB's pod would take. */
export function takesLeasedPort(
  service: Service,
  state: Reads<'config' | 'addresses' | 'network'>,
  leases: LeaseView,
): boolean {
  return poolsReachedBy(service, state).some(({ name }) =>
    portsOf(service).some(({ port, protocol }) => {
      const lease = leases.at(name, port, protocol);
      return lease?.state === 'bound' && lease.holder !== keyOf(service);
    }),
  );
}
