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

interface Tally {
  services: number;
  ports: number;
}

/** These keep the record within a ConfigMap. */
export const WAITING_PER_NAMESPACE: Tally = { services: 200, ports: 2000 };
const WAITING_IN_ALL: Tally = { services: 2500, ports: 20_000 };
/** The last fifth of the record is only for namespaces that have at most this much in it. */
const FEW: Tally = { services: 10, ports: 100 };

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
  private readonly tallies = new Map<string, Tally>();

  constructor(readonly all: Waiter[] = []) {
    this.byHolder = new Map(all.map((waiter) => [waiter.holder, waiter]));
    for (const waiter of all.toSorted(byAge)) {
      for (const grant of waiter.grants) {
        const slot = slotOf({ ...outsideOf(grant), pool: waiter.pool });
        if (!this.bySlot.get(slot)?.push(waiter)) this.bySlot.set(slot, [waiter]);
      }
      for (const scope of ['', splitKey(waiter.holder).namespace]) {
        const { services = 0, ports = 0 } = this.tallies.get(scope) ?? {};
        this.tallies.set(scope, { services: services + 1, ports: ports + waiter.grants.length });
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

  /** Whether the Service may wait for this many ports. */
  hasRoomFor(holder: ServiceKey, count: number): boolean {
    const has = this.of(holder)?.grants.length;
    if (has !== undefined && count <= has) return true;
    const fits = (scope: string, limit: Tally, share = 1): boolean => {
      const { services = 0, ports = 0 } = this.tallies.get(scope) ?? {};
      return services + (has ? 0 : 1) <= limit.services * share && ports + count - (has ?? 0) <= limit.ports * share;
    };
    const { namespace } = splitKey(holder);
    return fits(namespace, WAITING_PER_NAMESPACE) && fits('', WAITING_IN_ALL, fits(namespace, FEW) ? 1 : 0.8);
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
