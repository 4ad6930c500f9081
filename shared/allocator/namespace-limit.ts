import { splitKey } from '../kube/service.js';
import type { Lease } from '../model/lease.js';
import { isLeased, isVerifiable, lastHolderIn } from '../model/lease.js';
import type { Pool } from '../model/pool.js';
import { isBriefHold } from '../model/pool.js';
import type { Grant } from '../model/ports.js';
import { inSpans, outsideName, portName } from '../model/ports.js';
import type { Availability } from './availability.js';
import type { Refused } from './choice.js';

/**
 * The refusal for grants that would take a namespace past the pool's `maxPortsPerNamespace`. Ports that are bound
 * already stay, whatever the limit is now.
 */
export function overNamespaceLimit(grants: Grant[], availability: Availability): Refused | undefined {
  const { claim, pool, leases, context } = availability;
  const { maxPortsPerNamespace: limit } = pool;
  if (limit === undefined) return overFairShare(grants, availability);
  const { now } = context;
  const own = grants.map((grant) => leases.at(pool.name, grant.outside, grant.protocol));
  const shown = new Set(claim.inStatus.map(outsideName));
  const isBound = (grant: Grant, index: number): boolean =>
    own[index]?.state === 'bound' || own[index]?.state === 'releasing' || shown.has(outsideName(grant));
  if (grants.every(isBound)) return undefined;

  // Two replicas may each have reserved the last free place. The earlier reservation keeps it.
  const reserved = own.flatMap((lease) => (lease?.state === 'reserved' && isLeased(lease, now) ? lease.since : []));
  const reservedAt = Math.max(...(reserved.length > 0 ? reserved : [Infinity]));
  const counts = (lease: Lease): boolean => {
    if (!isLeased(lease, now)) return isOnHold(lease, pool, now);
    if (lease.holder === claim.holder || lease.state === 'foreign') return false;
    return lease.state !== 'reserved' || lease.since <= reservedAt;
  };
  const { namespace } = splitKey(claim.holder);
  const counted = leases.inNamespace(pool.name, namespace).filter(counts);
  const countWith = (some: Lease[]): number =>
    new Set([...some.map(({ port }) => port), ...grants.map(({ outside }) => outside)]).size;
  const count = countWith(counted);
  if (count <= limit) return undefined;
  const onHold = counted.filter((lease) => !isLeased(lease, now));
  const canWait = isBriefHold(pool) && countWith(counted.filter((lease) => isLeased(lease, now))) <= limit;
  const until = canWait ? Math.min(...onHold.map(({ since }) => since)) + pool.holdForMs : undefined;
  return {
    kind: 'refused',
    refusal: { code: 'namespace-limit', pool, namespace, count, until },
    blockers: counted.filter((lease) => isVerifiable(lease, now)),
  };
}

/** A range of this size or less was chosen for a few known Services, so it is not shared out. */
const SMALL_RANGE = 1000;

/** With no limit set, the last tenth of the range is not for a namespace that would have over half of it. */
function overFairShare(grants: Grant[], availability: Availability): Refused | undefined {
  const { claim, pool, leases, context } = availability;
  const size = pool.range.reduce((sum, { from, to }) => sum + to - from + 1, 0);
  if (size <= SMALL_RANGE || leases.countNear(pool.name, pool.range) + grants.length <= 0.9 * size) return undefined;
  const { namespace } = splitKey(claim.holder);
  // A port that is held for its last namespace is of no use to the others either.
  const taken = (some: Lease[]): Lease[] =>
    some.filter(
      (lease) =>
        lease.pool === pool.name &&
        inSpans(pool.range, lease.port) &&
        (isLeased(lease, context.now) || isOnHold(lease, pool, context.now)),
    );
  const own = taken(leases.inNamespace(pool.name, namespace));
  const has = new Set(own.map(portName));
  const added = grants.filter((grant) => inSpans(pool.range, grant.outside) && !has.has(outsideName(grant)));
  if (added.length === 0) return undefined;
  const countWith = (some: Lease[]): number =>
    new Set([...some.map(({ port }) => port), ...added.map(({ outside }) => outside)]).size;
  if (countWith(own) <= size / 2 || countWith(taken(leases.all())) <= 0.9 * size) return undefined;
  return {
    kind: 'refused',
    refusal: { code: 'namespace-share', pool, namespace },
    blockers: own.filter((lease) => lease.holder !== claim.holder && isVerifiable(lease, context.now)),
  };
}

function isOnHold(lease: Lease, pool: Pool, now: number): boolean {
  const last = lastHolderIn(lease);
  return last !== undefined && now < last.since + pool.holdForMs;
}
