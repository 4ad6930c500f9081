import type { Lease } from '../allocator/lease.js';
import { slotOf } from '../allocator/lease.js';
import type { ConfigMap } from '../kube/objects.js';
import type { Valid } from '../schemas/validate.js';
import { validate } from '../schemas/validate.js';
import type { UsedPortsRecord } from '../used-ports/record.js';
import type { UsedPortsRecords } from '../used-ports/source.js';

/** On the ConfigMaps, in portlease's namespace, by which the reconciler asks `portlease node` for mappings. */
export const ROUTER_REQUEST_LABEL = 'portlease.dev/router-request';
export const ROUTER_REQUEST_KEY = 'router-request.v1.json';

/** The outside ports of one Service that the router should forward to `address`. */
export type RouterRequest = Valid<'routerRequest'>;

/** One port in a node's record. The router may have it until the time `until`, which is recorded before it is asked. */
export type Mapping = NonNullable<UsedPortsRecord['mappings']>[number];

/** How much later than the router's own expiry `until` may be. It saves a write at most renewals. */
export const MAPPING_SLACK_MS = 30_000;

/** A damaged request counts as none, and the reconciler replaces it. */
export function parseRouterRequest(configMap: ConfigMap | undefined): RouterRequest | undefined {
  try {
    return validate('routerRequest', JSON.parse(configMap?.data?.[ROUTER_REQUEST_KEY] ?? ''), 'a request');
  } catch {
    return undefined;
  }
}

export function mayExist({ until }: Mapping, now: number): boolean {
  return now < until;
}

/** Whether the router granted it, and it has surely not expired. */
export function isMapped({ wanAddress, until }: Mapping, now: number): boolean {
  return wanAddress !== undefined && now < until - MAPPING_SLACK_MS;
}

export function mappingsIn({ nodes }: UsedPortsRecords): Mapping[] {
  return [...nodes.values()].flatMap(({ mappings }) => mappings ?? []);
}

/** Until when a mapping keeps this lease from being freed, if one does. */
export function mappedUntil(lease: Lease, mappings: Mapping[], now: number): number | undefined {
  const live = mappings.filter((mapping) => slotOf(mapping) === slotOf(lease) && mayExist(mapping, now));
  return live.length > 0 ? Math.max(...live.map(({ until }) => until)) : undefined;
}
