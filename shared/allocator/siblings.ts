import { isDeepStrictEqual } from 'node:util';
import { assignedTo } from '../annotations/assigned.js';
import { allPortsOf } from '../annotations/port-range.js';
import type { Service, ServicePort } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { hasSelector, isServiceKey, keyOf } from '../kube/service.js';
import type { Lease, LeaseView } from '../model/lease.js';
import { isInUse, isLeased } from '../model/lease.js';
import type { Pool } from '../model/pool.js';
import type { Port, Protocol } from '../model/ports.js';
import { outsideName, portName } from '../model/ports.js';
import type { OtherServices } from './other-services.js';

/** Each candidate costs a read. Where more of a namespace's Services share a port, only its holder is looked at. */
const MAX_MOVED_CANDIDATES = 4;

function isSameApp(a: Service, b: Service): boolean {
  return (
    a.metadata.namespace === b.metadata.namespace &&
    hasSelector(a) &&
    isDeepStrictEqual(a.spec.selector, b.spec.selector)
  );
}

/** The other Services of one app: those in its namespace with its selector. Charts make one for TCP and one for UDP. */
export class Siblings {
  /** Holders that may be the same app. The answer is final only once they have been read. */
  readonly unread = new Set<ServiceKey>();
  private readonly key: ServiceKey;
  private readonly selects: boolean;
  private readonly stored = new Map<string, Set<string>>();
  private readonly ports = new Map<Service, Map<string, ServicePort>>();

  constructor(
    private readonly service: Service,
    private readonly pool: Pool,
    private readonly leases: LeaseView,
    private readonly others: OtherServices,
    private readonly now: number,
  ) {
    this.key = keyOf(service);
    this.selects = hasSelector(service);
  }

  /** Where a sibling's port of the same number, in the other protocol, has moved to. */
  outsidePort({ port, protocol }: Port): number | undefined {
    const other = otherProtocol(protocol);
    return this.leasesFor(port).find((lease) => {
      if (lease.protocol !== other || lease.port === port) return false;
      const found = this.holderOf(lease);
      // Helm creates a chart's Services at once, so the other may be admitted and not stored yet.
      return found?.length === 0 ? lease.state === 'reserved' : found?.some((each) => isSameApp(each, this.service));
    })?.port;
  }

  /** The lease of another Service for this same port of its own, if that Service passes the test. */
  leaseOfTwin(port: Port, isTwin: (other: Service, its: ServicePort) => boolean): Lease | undefined {
    const all = this.leasesFor(port.port).filter(({ protocol }) => protocol === port.protocol);
    const candidates = all.length > MAX_MOVED_CANDIDATES ? all.filter((lease) => lease.port === port.port) : all;
    const passes = (other: Service): boolean => {
      const its = isSameApp(other, this.service) && this.portsByName(other).get(portName(port));
      return !!its && isTwin(other, its);
    };
    // Another load balancer may answer on a port before a reconcile has turned its reservation into a foreign lease.
    const isLeftToOther = (other: Service): boolean => assignedTo(other).length === 0 && passes(other);
    return (
      candidates.find((lease) => isInUse(lease) && this.holderOf(lease)?.some(passes)) ??
      candidates.find((lease) => lease.port === port.port && this.holderOf(lease)?.some(isLeftToOther))
    );
  }

  /** Whether a reservation's Service is stored with that port. It need not be a sibling, but is read in the same way. */
  isStored(lease: Lease): boolean {
    if (this.others.isPlanned(lease.holder)) return true;
    const services = this.others.behind(lease.holder);
    if (services === 'unread') {
      this.unread.add(lease.holder);
      return false;
    }
    const isStored = this.stored.get(lease.holder) ?? new Set(services.flatMap(assignedTo).map(outsideName));
    this.stored.set(lease.holder, isStored);
    return isStored.has(portName(lease));
  }

  /** The leases that other Services of the namespace have for this port of theirs. */
  private leasesFor(servicePort: number): Lease[] {
    if (!this.selects) return [];
    const { key } = this;
    return this.leases
      .forServicePort(this.pool.name, this.service.metadata.namespace ?? '', servicePort)
      .filter(
        (lease) =>
          lease.holder !== key && (isInUse(lease) || (lease.state === 'reserved' && isLeased(lease, this.now))),
      );
  }

  private portsByName(service: Service): Map<string, ServicePort> {
    const ports = this.ports.get(service) ?? new Map(allPortsOf(service).map((port) => [portName(port), port]));
    this.ports.set(service, ports);
    return ports;
  }

  /** The Services that a lease's holder may stand for. Missing until they have been read. */
  holderOf({ holder }: Lease): Service[] | undefined {
    const services = this.others.behind(holder);
    if (services !== 'unread') return services;
    if (isServiceKey(holder)) this.unread.add(holder);
    return undefined;
  }
}

export function otherProtocol(protocol: Protocol): Protocol | undefined {
  return protocol === 'TCP' ? 'UDP' : protocol === 'UDP' ? 'TCP' : undefined;
}
