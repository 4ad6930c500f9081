import { isDeepStrictEqual } from 'node:util';
import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { hasSelector, isServiceKey, keyOf } from '../kube/service.js';
import type { Lease, LeaseView } from './lease.js';
import { isHeld } from './lease.js';
import type { Pool } from './pool.js';
import type { Port, Protocol } from './ports.js';

/** The Services that were read for one allocation, by holder. An empty list means that it is not stored. */
export type ReadServices = ReadonlyMap<string, Service[]>;

/**
 * Two Services in one namespace with the same selector are one app, as charts make them for TCP and for UDP. This finds
 * where the other one's port of the same number has moved to.
 */
export class Siblings {
  /** Holders that may be the same app. The answer is final only once they have been read. */
  readonly unread = new Set<ServiceKey>();
  private readonly moved = new Map<Protocol, Lease[]>();

  constructor(
    private readonly service: Service,
    private readonly pool: Pool,
    private readonly leases: LeaseView,
    private readonly read: ReadServices | undefined,
    private readonly now: number,
  ) {}

  outsidePort({ port, protocol }: Port): number | undefined {
    const other = otherProtocol(protocol);
    if (!other || !hasSelector(this.service)) return undefined;
    return this.movedInNamespace(other).find((lease) => lease.servicePort === port && this.isSibling(lease))?.port;
  }

  private movedInNamespace(protocol: Protocol): Lease[] {
    const key = keyOf(this.service);
    const prefix = `${this.service.metadata.namespace}/`;
    const found =
      this.moved.get(protocol) ??
      this.leases
        .withProtocol(this.pool.name, protocol)
        .filter((lease) => lease.holder.startsWith(prefix) && lease.holder !== key && lease.port !== lease.servicePort)
        .filter(
          (lease) =>
            isServiceKey(lease.holder) &&
            (lease.state === 'bound' || lease.state === 'reserved') &&
            isHeld(lease, this.now),
        );
    this.moved.set(protocol, found);
    return found;
  }

  private isSibling({ holder, state }: Lease): boolean {
    const services = this.read?.get(holder);
    if (!services) this.unread.add(holder);
    // Helm creates a chart's Services at once, so the other may be admitted and not stored yet.
    if (services?.length === 0) return state === 'reserved';
    return isDeepStrictEqual(services?.[0]?.spec.selector, this.service.spec.selector);
  }
}

export function otherProtocol(protocol: Protocol): Protocol | undefined {
  return protocol === 'TCP' ? 'UDP' : protocol === 'UDP' ? 'TCP' : undefined;
}
