import type { ServiceKey } from '../kube/service.js';
import { inSameNamespace } from '../kube/service.js';
import type { Lease } from '../model/lease.js';
import type { Pool } from '../model/pool.js';
import { COME_BACK_MS, isBriefHold, isKeptFor } from '../model/pool.js';
import type { Port } from '../model/ports.js';
import type { Obstacle } from '../model/refusal.js';
import type { Waiter } from '../model/waiters.js';

interface FreePort {
  pool: Pool;
  port: Port;
  /** The lease of its last holder, if the ledger still has it. */
  last?: Lease;
  waiters: Waiter[];
}

/** Why it is not this Service's turn to have a port that no lease holds. */
export function notItsTurn(free: FreePort, holder: ServiceKey, prefers: boolean, now: number): Obstacle | undefined {
  const { pool, port, last } = free;
  const until = holdEnds(free, holder, prefers);
  if (last && now < until)
    return { code: 'held-for-last-owner', service: last.holder, until, brief: isBriefHold(pool) };

  const waiters = free.waiters.filter(
    (waiter) => !pool.keepFor.has(port.port) || isKeptFor(pool, port.port, waiter.holder),
  );
  const due = waiters.find((waiter) => now >= holdEnds(free, waiter.holder, true));
  // While every waiter is held back, the port is for its last holder, or for one of that namespace that prefers it too.
  const next = due ?? (last?.holder === holder || prefers ? undefined : waiters[0]);
  return next && next.holder !== holder ? { code: 'awaited', service: next.holder } : undefined;
}

function holdEnds({ pool, port, last }: FreePort, holder: ServiceKey, prefers: boolean): number {
  const ms = Math.max(pool.holdForMs, prefers ? COME_BACK_MS : 0);
  if (!last || ms === 0 || inSameNamespace(last.holder, holder) || isKeptFor(pool, port.port, holder)) return 0;
  return last.since + ms;
}
