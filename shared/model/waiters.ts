import type { ServiceKey } from '../kube/service.js';
import { inSameNamespace, splitKey } from '../kube/service.js';
import type { Lease, LeaseView } from './lease.js';
import { slotOf } from './lease.js';
import type { Grant, Port } from './ports.js';
import { outsideOf } from './ports.js';

/** A Service that waits for ports. */
export interface Waiter {
  holder: ServiceKey;
  pool: string;
  /** When the Service was created and, since that counts whole seconds, its version when it began to wait. */
  created: number;
  version: number;
  /** Its version when it last asked for another port, if that is later. */
  asked?: number;
  grants: Grant[];
}

/** A ConfigMap holds 1 MiB. */
const MAX_BYTES = 900_000;

/** Room for 2,000 ports, or for about 400 Services with one each. */
const MAX_BYTES_PER_NAMESPACE = 64_000;

type Wish = Pick<Waiter, 'holder' | 'pool' | 'grants'>;

/** The most that its entry takes in the record. */
function bytesOf({ holder, pool, grants }: Wish): number {
  return 120 + holder.length + pool.length + 17 * grants.length;
}

function byAge(a: Waiter, b: Waiter): number {
  return a.created - b.created || a.version - b.version || a.holder.localeCompare(b.holder);
}

function byRequest(a: Waiter, b: Waiter): number {
  return (a.asked ?? a.version) - (b.asked ?? b.version) || byAge(a, b);
}

/** Who waits for which port. */
export class Waiters {
  private readonly byHolder: Map<ServiceKey, Waiter>;
  private readonly bySlot = new Map<string, Waiter[]>();
  /** By namespace, and under `''` for all. */
  private readonly bytes = new Map<string, number>();

  constructor(readonly all: Waiter[] = []) {
    this.byHolder = new Map(all.map((waiter) => [waiter.holder, waiter]));
    for (const waiter of all.toSorted(byAge)) {
      for (const grant of waiter.grants) {
        const slot = slotOf({ ...outsideOf(grant), pool: waiter.pool });
        if (!this.bySlot.get(slot)?.push(waiter)) this.bySlot.set(slot, [waiter]);
      }
      for (const scope of ['', splitKey(waiter.holder).namespace])
        this.bytes.set(scope, (this.bytes.get(scope) ?? 0) + bytesOf(waiter));
    }
  }

  of(holder: ServiceKey): Waiter | undefined {
    return this.byHolder.get(holder);
  }

  /** The oldest comes first. */
  at(pool: string, { port, protocol }: Port): Waiter[] {
    return (this.bySlot.size > 0 && this.bySlot.get(slotOf({ pool, port, protocol }))) || [];
  }

  /** Whether the Service may wait for these ports. */
  hasRoomFor(wish: Wish): boolean {
    const recorded = this.of(wish.holder);
    const added = bytesOf(wish) - (recorded ? bytesOf(recorded) : 0);
    const fits = (scope: string, limit: number): boolean => (this.bytes.get(scope) ?? 0) + added <= limit;
    return added <= 0 || (fits(splitKey(wish.holder).namespace, MAX_BYTES_PER_NAMESPACE) && fits('', MAX_BYTES));
  }

  /**
   * Whether the holder must leave this lease for a spare port. Services that wait for each other's ports in a ring
   * would wait for ever, so one makes room. Within a namespace that is the youngest. Between namespaces it is the one
   * whose own edit closed the ring, since nobody may be moved by a stranger's.
   */
  mustMakeRoom(start: Lease, leases: LeaseView): boolean {
    const ring = new Set<Waiter>();
    for (let lease: Lease | undefined = start; lease; ) {
      const { servicePort, protocol, pool, holder }: Lease = lease;
      const waiter = this.of(holder);
      const wanted = waiter?.grants.find((grant) => grant.port === servicePort && grant.protocol === protocol);
      if (!waiter || !wanted || waiter.pool !== pool || ring.has(waiter)) return false;
      // It has this port of its group already, and waits only for the others.
      if (wanted.outside === lease.port) return false;
      ring.add(waiter);
      lease = leases.at(pool, wanted.outside, protocol);
      // The start may be releasing already, since making room takes two attempts.
      const closes = lease !== undefined && slotOf(lease) === slotOf(start);
      if (!closes && lease?.state !== 'bound') return false;
      if (!closes) continue;
      const isShared = [...ring].some((each) => !inSameNamespace(each.holder, start.holder));
      return [...ring].sort(isShared ? byRequest : byAge).at(-1)?.holder === start.holder;
    }
    return false;
  }
}
