import { splitKey } from '../kube/service.js';
import type { Availability } from './availability.js';
import type { Refused } from './choose.js';
import type { Lease } from './lease.js';
import { isHeld, isVerifiable, namesLastHolder } from './lease.js';
import type { Grant } from './ports.js';
import { outsideName } from './ports.js';

/**
 * The refusal for grants that would take a namespace past the pool's `maxPortsPerNamespace`. Ports that are bound
 * already stay, whatever the limit is now.
 */
export function overNamespaceLimit(
  grants: Grant[],
  { claim, pool, leases, context }: Availability,
): Refused | undefined {
  const { maxPortsPerNamespace: limit } = pool;
  if (limit === undefined) return undefined;
  const { now } = context;
  const own = grants.map((grant) => leases.at(pool.name, grant.outside, grant.protocol));
  const shown = new Set(claim.inStatus.map(outsideName));
  const isBound = (grant: Grant, index: number): boolean =>
    own[index]?.state === 'bound' || own[index]?.state === 'releasing' || shown.has(outsideName(grant));
  if (grants.every(isBound)) return undefined;

  // Two replicas may each have reserved the last free place. The earlier reservation keeps it.
  const reserved = own.flatMap((lease) => (lease?.state === 'reserved' && isHeld(lease, now) ? lease.since : []));
  const reservedAt = Math.max(...(reserved.length > 0 ? reserved : [Infinity]));
  const counts = (lease: Lease): boolean => {
    if (!isHeld(lease, now)) return namesLastHolder(lease, now) && now < lease.since + pool.holdForMs;
    if (lease.holder === claim.holder || lease.state === 'foreign') return false;
    return lease.state !== 'reserved' || lease.since <= reservedAt;
  };
  const { namespace } = splitKey(claim.holder);
  const counted = leases
    .all()
    .filter((lease) => lease.pool === pool.name && lease.holder.startsWith(`${namespace}/`) && counts(lease));
  const count = new Set([...counted.map(({ port }) => port), ...grants.map(({ outside }) => outside)]).size;
  if (count <= limit) return undefined;
  return {
    kind: 'refused',
    refusal: { code: 'namespace-limit', pool, namespace, count },
    blockers: counted.filter((lease) => isVerifiable(lease, now)),
  };
}
