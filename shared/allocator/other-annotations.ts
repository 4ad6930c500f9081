import { canonicalAddress } from '../ip.js';
import type { Service } from '../kube/objects.js';
import { annotationOf } from '../kube/service.js';
import type { ClusterState } from './cluster-state.js';
import type { Pool } from './pool.js';
import { poolNamed } from './pool.js';

/** How MetalLB, kube-vip and Cilium are asked for addresses. Each takes a list with commas. */
const ADDRESS_ANNOTATIONS = [
  'metallb.io/loadBalancerIPs',
  'metallb.universe.tf/loadBalancerIPs',
  'kube-vip.io/loadbalancerIPs',
  'lbipam.cilium.io/ips',
  'io.cilium/lb-ipam-ips',
];
const POOL_ANNOTATIONS = ['metallb.io/address-pool', 'metallb.universe.tf/address-pool'];

/** All of other programs' annotations that portlease reads. */
export const POOL_REQUESTS = [...ADDRESS_ANNOTATIONS, ...POOL_ANNOTATIONS];

interface PoolRequest {
  annotation: string;
  value: string;
  /** The pools that would satisfy it. */
  pools: Pool[];
}

/** What the Service asks for in annotations that were written for another load balancer. */
export function poolRequests(service: Service, { config, addresses }: ClusterState): PoolRequest[] {
  return POOL_REQUESTS.flatMap((annotation) => {
    const value = annotationOf(service, annotation);
    if (!value) return [];
    const pools = POOL_ANNOTATIONS.includes(annotation)
      ? [poolNamed(config, value.toLowerCase())]
      : value.split(',', 4).map((text) => addresses.poolWith(canonicalAddress(text) ?? '', config));
    return { annotation, value, pools: pools.filter((pool) => pool !== undefined) };
  });
}
