import { withinLimit } from '../annotations/limits.js';
import { POOL_ANNOTATIONS, POOL_REQUESTS } from '../annotations/names.js';
import type { Service } from '../kube/objects.js';
import type { Pool } from '../model/pool.js';
import { poolNamed } from '../model/pool.js';
import { canonicalAddress } from '../util/ip.js';
import type { Reads } from './cluster-state.js';

interface PoolRequest {
  annotation: string;
  value: string;
  /** The pools that would satisfy it. */
  pools: Pool[];
}

/** What the Service asks for in annotations that were written for another load balancer. */
export function poolRequests(service: Service, { config, addresses }: Reads<'config' | 'addresses'>): PoolRequest[] {
  return POOL_REQUESTS.flatMap((annotation) => {
    const value = withinLimit(service, annotation);
    if (!value) return [];
    const pools = POOL_ANNOTATIONS.includes(annotation)
      ? [poolNamed(config, value.toLowerCase())]
      : value.split(',', 4).map((text) => addresses.poolWith(canonicalAddress(text) ?? '', config));
    return { annotation, value, pools: pools.filter((pool) => pool !== undefined) };
  });
}
