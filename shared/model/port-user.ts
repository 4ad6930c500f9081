import type { ConfigMap } from '../kube/objects.js';
import type { Valid } from '../schemas/validate.js';
import type { Waiter } from './waiters.js';

/** A port stays counted for this long after its user is gone, so that a restart does not lose it. */
const LINGER_MS = 120_000;
export type UsedPortsRecord = Valid<'usedPorts'>;

/** Something other than a lease that takes ports. A port with no `address` is taken on all of the node's addresses. */
export type PortUser = UsedPortsRecord['users'][number];

export function isCounted({ goneAt }: PortUser, now: number): boolean {
  return goneAt === undefined || now - goneAt < LINGER_MS;
}

/** The stored records. */
export interface UsedPortsRecords {
  /** Missing until the first scan. */
  cluster?: UsedPortsRecord;
  /** By node name. */
  nodes: Map<string, UsedPortsRecord>;
  waiting?: Waiter[];
  /** The record of names as it is stored, and when the list began that brought it. */
  names?: { stored?: ConfigMap; readAt: number };
}
