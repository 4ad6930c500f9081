import type { Grant, Port } from './ports.js';

export const MAX_PORTS = 2000;

export interface RequestedPort extends Port {
  pin?: number;
}

/** What one Service asks of one pool. */
export interface Claim {
  holder: string;
  requested: RequestedPort[];
  /** What its status shows in this pool. */
  shown: Grant[];
  /** What its annotation says, which anyone can write. */
  annotated: Grant[];
  /** For a stored Service made with `generateName`: how the holder of its reservations begins. */
  reservedAs?: string;
}

/** What bears on a choice beside the claim, the pool and the ledger. Maps are keyed by `portName`. */
export interface AllocationContext {
  now: number;
  /** Pools that left the config. Their addresses are unknown, so their leases hold in every pool. */
  retired?: string[];
  /** Each node port in use, with its Service. */
  nodePorts?: Map<string, string>;
  /** Ports that the host would not give, with the reason. */
  denied?: Map<string, string>;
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
