import type { Reads } from '../../shared/allocator/cluster-state.js';
import { affectsPool } from '../../shared/allocator/ports-in-use.js';
import type { LeaseView } from '../../shared/model/lease.js';
import type { Pool } from '../../shared/model/pool.js';
import type { PortUser } from '../../shared/model/port-user.js';
import { inSpans } from '../../shared/model/ports.js';

/** What takes ports of a pool's range without a lease: their numbers, and the users, those with the most first. */
export function rangeUsers(
  pool: Pool,
  state: Reads<'usedPorts' | 'addresses'>,
  leases: LeaseView,
  now: number,
): { ports: Set<number>; users: PortUser[] } {
  const used = state.usedPorts
    .all()
    .filter((each) => inSpans(pool.range, each.port) && affectsPool(each, pool, state, leases, now));
  const counts = new Map<PortUser, number>();
  for (const { user } of used) counts.set(user, (counts.get(user) ?? 0) + 1);
  return {
    ports: new Set(used.map(({ port }) => port)),
    users: [...counts].sort((a, b) => b[1] - a[1]).map(([user]) => user),
  };
}
