import type { ServiceKey } from '../kube/service.js';
import type { Grant, Port } from './ports.js';
import type { PortsInUse } from './ports-in-use.js';
import type { HostRefusal } from './refusal.js';
import type { Siblings } from './siblings.js';
import type { Waiters } from './waiters.js';

export const MAX_PORTS = 2000;

export interface RequestedPort extends Port {
  pin?: number;
  /** The outside port that it moves to once that is free. */
  prefer?: number;
  /** `on-conflict: refuse`. Short of a pinned or a preferred port, it takes only its own number. */
  staysPut?: boolean;
  /** The app learns its outside number, so it may move even as part of a long run of ports. */
  samePort?: boolean;
}

/** What one Service asks of one pool. */
export interface Claim {
  holder: ServiceKey;
  requested: RequestedPort[];
  /** What its status shows in this pool. */
  inStatus: Grant[];
  /** What its annotation says, which anyone can write. */
  annotated: Grant[];
  /** For a stored Service made with `generateName`: the prefix of the holder of its reservations. */
  reservedAs?: string;
}

/** The inputs of a choice other than the claim, the pool and the ledger. */
export interface AllocationContext {
  now: number;
  /** Pools that left the config. Their addresses are unknown, so their leases hold in every pool. */
  removedPools?: string[];
  portsInUse?: PortsInUse;
  siblings?: Siblings;
  waiters?: Waiters;
  /** See `ClusterState`. */
  recentlyRefused?: ReadonlyMap<string, HostRefusal>;
  isCrowded?(pool: string, port: number): boolean;
}

/** Splits ports into those that move together: the protocols of one number, and runs of consecutive numbers. */
export function groupsOf<T extends Port>(ports: T[], standsAlone: (port: number) => boolean = () => false): T[][] {
  const groups: T[][] = [];
  for (const port of ports.toSorted((a, b) => a.port - b.port)) {
    const group = groups.at(-1);
    const last = group?.at(-1)?.port ?? -1;
    const joins = port.port === last || (port.port === last + 1 && !standsAlone(last) && !standsAlone(port.port));
    if (group && joins) group.push(port);
    else groups.push([port]);
  }
  return groups;
}
