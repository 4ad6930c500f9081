import type { Grant, Port, Protocol, Span } from './ports.js';
import { portName } from './ports.js';

export const LEASE_STATES = ['reserved', 'bound', 'releasing', 'foreign', 'remembered'] as const;
export type LeaseState = (typeof LEASE_STATES)[number];

const RESERVATION_MS = 30_000;
/** A request is stored within moments of its admission, or it has failed. */
const RESERVATION_GRACE_MS = 5000;

/** In place of the uid of a reservation: another load balancer is to open the port, and not on every node. */
export const ON_SOME_NODES = 'some-nodes';

/** `port` is the outside port. */
export interface Lease extends Port {
  pool: string;
  state: LeaseState;
  /** `namespace/name`. A Service that has no name yet is `namespace/prefix*token`. See also `extraHolder`. */
  holder: string;
  servicePort: number;
  /** Empty until the lease is bound, and once its Service has left it for another port. See also `ON_SOME_NODES`. */
  uid: string;
  /** A pin gave it this port outside the range. It is given back like any other, even once the pin is gone. */
  pinned?: boolean;
  /** When it entered this state, in ms. It grows with each change, so it also serves as the lease's version. */
  since: number;
  /** On a reservation: the remembered lease that it covers, which comes back if the request fails. */
  previous?: Lease;
  /** The newer Service that takes this port over if its holder is deleted in time. */
  successor?: Successor;
}

const EXTRA = 'share:';

/** The holder of the leases and the helper of a Service's extra way in. It is in no namespace, and so under no limit. */
export function extraHolder(key: string): string {
  return EXTRA + key;
}

export function isExtraHolder(holder: string): boolean {
  return holder.startsWith(EXTRA);
}

export function serviceOfHolder(holder: string): string {
  return isExtraHolder(holder) ? holder.slice(EXTRA.length) : holder;
}

export interface Successor {
  service: string;
  /** A digest of the pods, the target port and the clients that the two Services have in common. */
  app: string;
  /** The holder must be deleted by this time. */
  until: number;
}

export interface LeaseView {
  at(pool: string, port: number, protocol: Protocol): Lease | undefined;
  /** The first port from `port` up that no lease holds. */
  nextFree(pool: string, port: number, protocol: Protocol, now: number): number;
  of(holder: string): Lease[];
  inNamespace(pool: string, namespace: string): Lease[];
  /** The pool's leases that lead to this port of a Service in the namespace. */
  forServicePort(pool: string, namespace: string, port: number): Lease[];
  /** The leases that name this Service as their successor. */
  leftTo(successor: string): Lease[];
  /** A quick upper bound for the number of leases on these ports. */
  countNear(pool: string, spans: Span[]): number;
  all(): Lease[];
  pools(): string[];
}

export const NO_LEASES: LeaseView = {
  at: () => undefined,
  nextFree: (_pool, port) => port,
  of: () => [],
  inNamespace: () => [],
  forServicePort: () => [],
  leftTo: () => [],
  countNear: () => 0,
  all: () => [],
  pools: () => [],
};

export type Change = { put: Lease } | { drop: Lease };

export function leaseIn(change: Change): Lease {
  return 'put' in change ? change.put : change.drop;
}

/** When the lease stops keeping others off its port, if nothing changes it. */
export function leasedUntil({ state, since }: Lease): number {
  return state === 'reserved' ? since + RESERVATION_MS : state === 'remembered' ? -Infinity : Infinity;
}

export function isLeased(lease: Lease, now: number): boolean {
  return now < leasedUntil(lease);
}

/** Whether a Service answers on the port, through portlease or through another load balancer. */
export function isInUse({ state }: Lease): boolean {
  return state === 'bound' || state === 'foreign';
}

/** When it makes sense to check that its holder uses it. Until then a reservation's Service may still be on its way. */
export function verifiableFrom({ state, since }: Lease): number {
  return state === 'reserved' ? since + RESERVATION_GRACE_MS : -Infinity;
}

export function isVerifiable(lease: Lease, now: number): boolean {
  return isLeased(lease, now) && now >= verifiableFrom(lease);
}

/** The lease of the port's last holder, if the port is free or only reserved. */
export function lastHolderIn(lease: Lease | undefined): Lease | undefined {
  return lease?.state === 'remembered' ? lease : lease?.previous;
}

/** Ends a lease that has expired. A request that failed leaves the port as it was. */
export function lapsed(lease: Lease): Change {
  return lease.previous ? { put: lease.previous } : { drop: lease };
}

export function grantIn({ servicePort, protocol, port }: Lease): Grant {
  return { port: servicePort, protocol, outside: port };
}

/** The pool and the port, which only one lease can have. */
export function slotOf(lease: Port & { pool: string }): string {
  return `${lease.pool} ${portName(lease)}`;
}

/** Identifies one version of a lease. Any change to the lease gives another. */
export function versionOf(lease: Lease): string {
  return `${lease.pool} ${lease.port}/${lease.protocol} ${lease.state} ${lease.holder} ${lease.since}`;
}

export function isCurrent(lease: Lease, leases: LeaseView): boolean {
  const current = leases.at(lease.pool, lease.port, lease.protocol);
  return current !== undefined && versionOf(current) === versionOf(lease);
}

/** Sets `since` on a lease that replaces whatever is on its port. */
export function stamped(lease: Omit<Lease, 'since'>, leases: LeaseView, now: number): Lease {
  const previous = leases.at(lease.pool, lease.port, lease.protocol);
  // On Node 20, a spread that is followed by a new field is many times slower than this.
  return Object.assign({}, lease, { since: Math.max(now, (previous?.since ?? 0) + 1) });
}

/** The successor that the port passes to, if its holder is deleted now. */
export function successorInTime({ successor }: Lease, now: number): Successor | undefined {
  return successor && now <= successor.until ? successor : undefined;
}

/** The successor of the port, whose lease may be covered by the successor's own reservation. */
export function successorOf(lease: Lease | undefined): Successor | undefined {
  return (
    lease?.successor ?? (lease?.previous?.successor?.service === lease?.holder ? lease?.previous?.successor : undefined)
  );
}
