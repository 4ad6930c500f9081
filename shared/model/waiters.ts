import type { ServiceKey } from '../kube/service.js';
import type { Lease, LeaseView } from './lease.js';
import { slotOf } from './lease.js';
import type { Grant, Port } from './ports.js';
import { outsideOf } from './ports.js';

/** A Service that waits for ports that it prefers. */
export interface Waiter {
  holder: ServiceKey;
  pool: string;
  /** When the Service was created and, since that counts whole seconds, its version when it began to wait. */
  created: number;
  version: number;
  grants: Grant[];
}

function byAge(a: Waiter, b: Waiter): number {
  return a.created - b.created || a.version - b.version || a.holder.localeCompare(b.holder);
}

/** Who waits for which port. */
export class Waiters {
  private readonly byHolder: Map<ServiceKey, Waiter>;
  private readonly bySlot = new Map<string, Waiter[]>();

  constructor(readonly all: Waiter[] = []) {
    this.byHolder = new Map(all.map((waiter) => [waiter.holder, waiter]));
    for (const waiter of all.toSorted(byAge)) {
      for (const grant of waiter.grants) {
        const slot = slotOf({ ...outsideOf(grant), pool: waiter.pool });
        this.bySlot.set(slot, [...(this.bySlot.get(slot) ?? []), waiter]);
      }
    }
  }

  of(holder: ServiceKey): Waiter | undefined {
    return this.byHolder.get(holder);
  }

  /** The oldest comes first. */
  at(pool: string, { port, protocol }: Port): Waiter[] {
    return (this.bySlot.size > 0 && this.bySlot.get(slotOf({ pool, port, protocol }))) || [];
  }

  /**
   * Whether the holder must leave this lease for a spare port. Services that wait for each other's ports in a ring
   * would wait for ever, so the youngest of them makes room.
   */
  mustMakeRoom(start: Lease, leases: LeaseView): boolean {
    const ring: Waiter[] = [];
    for (let lease: Lease | undefined = start; lease; ) {
      const { servicePort, protocol, pool, holder }: Lease = lease;
      const waiter = this.of(holder);
      const wanted = waiter?.grants.find((grant) => grant.port === servicePort && grant.protocol === protocol);
      if (!waiter || !wanted || waiter.pool !== pool || ring.includes(waiter)) return false;
      ring.push(waiter);
      lease = leases.at(pool, wanted.outside, protocol);
      if (lease?.state === 'remembered') return false;
      if (lease && slotOf(lease) === slotOf(start)) return ring.sort(byAge).at(-1)?.holder === start.holder;
    }
    return false;
  }
}
