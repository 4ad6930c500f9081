import { publicRequestOf } from '../../annotations/limits.js';
import { allPortsOf, rangePortsOf } from '../../annotations/port-range.js';
import { samePortsOf } from '../../annotations/reader.js';
import type { Service, ServicePort } from '../../kube/objects.js';
import { createdAt, hasSelector, keyOf, sourceRangesOf } from '../../kube/service.js';
import type { RequestedPort } from '../../model/claim.js';
import type { Lease } from '../../model/lease.js';
import { grantIn, isInUse, isLeased, successorOf } from '../../model/lease.js';
import type { Pool } from '../../model/pool.js';
import { entriesFor } from '../../model/pool.js';
import type { Grant } from '../../model/ports.js';
import { groupsOf, inSpans, isPortNumber, outsideName, portName } from '../../model/ports.js';
import type { Problem } from '../../model/problem.js';
import { digest } from '../../util/digest.js';
import { canonicalRange } from '../../util/ip.js';
import type { Availability } from '../availability.js';

// An upgrade that renames a Service makes the new one first, and then deletes the old. The old one's leases name the
// new one as their successor meanwhile. That is kept in the ledger, where no manifest can copy it.

/** The older Service must be deleted within this time after the newer was made. */
const REPLACEMENT_MS = 300_000;

/** How much longer its successor has to take a port, which a router's mapping can keep for 150 s. */
const HANDOVER_MS = 180_000;

export interface Replacement {
  /** The outside ports that the Service takes over, as far as its status does not show them yet. */
  inherited: Grant[];
  /** The leases that gain or lose their successor. */
  marks: Lease[];
}

/** When the lease's successor stops waiting for it. */
export function inheritanceEnds(lease: Lease): number {
  const successor = successorOf(lease);
  if (!successor) return 0;
  return isInUse(lease) && lease.holder !== successor.service ? successor.until : successor.until + HANDOVER_MS;
}

export function replacementFor(service: Service, availability: Availability): Replacement {
  const { claim, pool, leases, context } = availability;
  const isSameApp = isSuccessorsApp(service, pool);
  const own = leases.of(claim.holder).filter((lease) => lease.pool === pool.name);
  // Its owner has since made it differ from the Service that would replace it.
  const disowned = own.filter((lease) => lease.state === 'bound' && lease.successor && !isSameApp(lease));
  const gained = newlyReplaced(service, availability, own);
  const shown = new Set(claim.inStatus.map(outsideName));
  const inherited = [...leases.leftTo(claim.holder), ...gained].filter(
    (lease) =>
      lease.pool === pool.name &&
      context.now < inheritanceEnds(lease) &&
      isSameApp(lease) &&
      !shown.has(portName(lease)),
  );
  return {
    inherited: overWholeRanges(service, inherited.map(grantIn)),
    marks: [...disowned.map((lease) => ({ ...lease, successor: undefined })), ...gained],
  };
}

/** Tells whether the Service leads to the same app, for the same clients, as a lease's successor did when it was named. */
export function isSuccessorsApp(service: Service, pool: Pool): (lease: Lease) => boolean {
  const ports = new Map(allPortsOf(service).map((port) => [portName(port), port]));
  return (lease) => {
    const port = ports.get(portName(grantIn(lease)));
    return port !== undefined && successorOf(lease)?.app === appOf(service, port, pool);
  };
}

/** The leases of older Services that a new one would replace, each with the new one as its successor. */
function newlyReplaced(service: Service, availability: Availability, own: Lease[]): Lease[] {
  const { claim, pool, context } = availability;
  const { now, siblings } = context;
  const isStored = service.metadata.uid !== undefined;
  const created = (isStored && createdAt(service)) || now;
  if (!hasSelector(service) || now >= created + REPLACEMENT_MS) return [];

  // A port that can have what it had replaces nothing.
  const earlier = [
    ...claim.annotated,
    ...own.filter((lease) => lease.uid && availability.isRemembered(lease)).map(grantIn),
  ];
  const settled = new Set(
    [
      ...claim.inStatus,
      // A create under a name that is in use will fail, and must not make that Service a successor.
      ...own.filter((lease) => (isStored || lease.state !== 'reserved') && isLeased(lease, now)).map(grantIn),
      ...earlier.filter((grant) => availability.couldGrant(grant) && !availability.conflict(grant)),
    ].map(portName),
  );
  return allPortsOf(service).flatMap((port) => {
    if (settled.has(portName(port))) return [];
    const lease = siblings?.leaseOfTwin(
      port,
      (other, its) => createdAt(other) <= created && appOf(other, its, pool) === appOf(service, port, pool),
    );
    // Only a new request takes another's place as successor, or two reconciles would take turns for ever.
    if (
      !lease ||
      (isStored && lease.successor && lease.successor.service !== lease.holder && now < lease.successor.until)
    )
      return [];
    return {
      ...lease,
      successor: { service: claim.holder, app: appOf(service, port, pool), until: created + REPLACEMENT_MS },
    };
  });
}

/** Equal for two ports that lead to the same place and let in the same clients. */
function appOf(service: Service, { port, targetPort }: ServicePort, pool: Pool): string {
  const parts = [
    Object.entries(service.spec.selector ?? {}).sort(),
    // Admission may see a port before the API server has filled in its target.
    targetPort || port,
    [...new Set(sourceRangesOf(service).map(canonicalRange))].sort(),
    publicRequestOf(service),
    entriesFor(pool, keyOf(service)),
  ];
  return digest(JSON.stringify(parts), 12);
}

/** A range moves only as a block, so the ports that were added to one go where the others do. */
function overWholeRanges(service: Service, inherited: Grant[]): Grant[] {
  const byName = new Map(inherited.map((grant) => [portName(grant), grant]));
  const samePort = samePortsOf(service).ports;
  const moving = byName.size > 0 ? rangePortsOf(service).filter((port) => samePort.has(portName(port))) : [];
  for (const ports of groupsOf(moving, () => false)) {
    const known = ports.map((port) => byName.get(portName(port))).find(Boolean);
    if (!known) continue;
    const block = ports.map((port) => ({ ...port, outside: port.port + known.outside - known.port }));
    const fits = block.every(({ outside }) => isPortNumber(outside));
    for (const grant of block) {
      if (fits) byName.set(portName(grant), grant);
      else byName.delete(portName(grant));
    }
  }
  return [...byName.values()];
}

/** A replacement prefers the ports that it inherits, unless its owner has chosen others. Returns those that count. */
export function preferInherited(requested: RequestedPort[], inherited: Grant[]): Grant[] {
  const byName = new Map(inherited.map((grant) => [portName(grant), grant]));
  return requested.flatMap((port) => {
    const grant = byName.get(portName(port));
    if (!grant || (port.pin ?? port.prefer ?? grant.outside) !== grant.outside) return [];
    if (port.pin === undefined) port.prefer = grant.outside;
    return grant;
  });
}

/**
 * A replacement whose ports can't move has none until the older Service is gone. It may not wait like that if it adds
 * more such ports, since nothing would keep those for it meanwhile.
 */
export function refusalToWait(
  refusal: Problem,
  requested: RequestedPort[],
  inherited: Grant[],
  pool: Pool,
): Problem | undefined {
  if (!('conflict' in refusal)) return undefined;
  const { conflict } = refusal;
  if (!inherited.some((grant) => outsideName(grant) === portName(conflict.port))) return undefined;
  const kept = new Set(inherited.map(portName));
  const isFixed = ({ port, pin, refuseOnConflict, inRange, samePort }: RequestedPort): boolean =>
    pin !== undefined ||
    refuseOnConflict ||
    (inRange && !samePort) ||
    inSpans(pool.neverMove, port) ||
    pool.onConflict === 'refuse' ||
    !pool.capabilities.movesPorts;
  const ports = requested.filter((port) => !kept.has(portName(port)) && isFixed(port));
  return ports.length > 0 ? { code: 'replacement-adds-ports', conflict, ports } : undefined;
}
