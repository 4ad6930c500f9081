import { listNodes } from '../cluster/network.js';
import type { Api } from '../kube/api.js';
import type { Service } from '../kube/objects.js';
import type { ClusterNode } from '../model/network.js';
import { EXTERNAL_NODES, NODES } from '../model/network.js';
import type { OtherLoadBalancer } from './other-load-balancers.js';
import { findOtherLoadBalancers } from './other-load-balancers.js';

/** Where any node has this label, ServiceLB runs only on those where it is true. */
const ENABLE_LB = 'svccontroller.k3s.cattle.io/enablelb';

/** What a first config takes from the cluster. The chart's templates/_first-config.tpl looks for the same. */
export interface Surroundings {
  /** The other load balancers that are running. */
  rivals?: OtherLoadBalancer[];
  /** A node that has an ExternalIP. */
  external?: ClusterNode;
  nodeSelector?: Record<string, string>;
}

export async function readSurroundings(api: Api, loadBalancers: Service[]): Promise<Surroundings> {
  const [others, nodes] = await Promise.all([findOtherLoadBalancers(api, loadBalancers), listNodes(api, [ENABLE_LB])]);
  return {
    rivals: others.filter(({ isRunning }) => isRunning),
    external: nodes.find(({ externalIPs }) => externalIPs.length > 0),
    nodeSelector: nodes.some(({ labels }) => labels[ENABLE_LB] !== undefined) ? { [ENABLE_LB]: 'true' } : undefined,
  };
}

export function defaultConfigText({ rivals = [], external, nodeSelector }: Surroundings = {}): string {
  const isBesideServiceLb = rivals.length === 1 && rivals[0]?.product === 'ServiceLB';
  return `defaultClass: ${isBesideServiceLb ? 'conflicts' : rivals.length === 0}
takeOver: false
pools:
  - name: default
    range: 20000-29999
    addresses: [${external ? EXTERNAL_NODES : NODES}]${nodeSelector ? `\n    nodeSelector: ${JSON.stringify(nodeSelector)}` : ''}
    dataPlane: kube-proxy
    ownPorts: true
    onConflict: remap
    neverMove: [53, 67]
    reserved: []
    rememberFor: 24h
`;
}
