import type { Lease } from './lease.js';
import { isLeased } from './lease.js';
import type { Pool } from './pool.js';
import { isForbidden } from './pool.js';
import { numbersIn } from './ports.js';

/** In port numbers: one counts as used when any of its protocols is held. */
export interface Usage {
  /** The range, less its reserved ports. */
  size: number;
  used: number;
  /** Taken by something that has no lease. */
  blocked: number;
  free: number;
  /** Held beyond the range, as own numbers and pins are. */
  outsideRange: number;
}

export function usageOf(pool: Pool, leases: Lease[], now: number, inUse: ReadonlySet<number> = new Set()): Usage {
  const held = new Set(
    leases.filter((lease) => lease.pool === pool.name && isLeased(lease, now)).map((lease) => lease.port),
  );
  const range = [...numbersIn(pool.range)].filter((port) => !isForbidden(pool, { port, protocol: 'TCP' }));
  const used = range.filter((port) => held.has(port)).length;
  const blocked = range.filter((port) => inUse.has(port) && !held.has(port)).length;
  return { size: range.length, used, blocked, free: range.length - used - blocked, outsideRange: held.size - used };
}
