import type { ClusterState } from '../allocator/cluster-state.js';
import type { Decision } from '../allocator/decide.js';
import { decide } from '../allocator/decide.js';
import type { Change, LeaseView } from '../allocator/lease.js';
import { stamped } from '../allocator/lease.js';
import { outsideOf } from '../allocator/ports.js';
import type { Cluster } from '../cluster.js';
import type { Service } from '../kube/service.js';
import { keyOf, portsOf } from '../kube/service.js';
import type { AllocateOptions } from '../ledger/allocate.js';
import { allocate } from '../ledger/allocate.js';
import type { DryRunLedger } from '../ledger/dry-run.js';

/** Chooses the Service's ports and reserves those that it does not hold yet. */
export async function reserve(
  cluster: Cluster,
  service: Service,
  given: ClusterState,
  checks: AllocateOptions,
): Promise<Decision> {
  const { cached } = checks.ledger;
  const likelyHolders = cached
    .pools()
    .flatMap((pool) => portsOf(service).flatMap(({ port, protocol }) => cached.at(pool, port, protocol) ?? []))
    .flatMap(({ state, holder }) => (state === 'bound' || state === 'foreign' ? holder : []));
  const { decision } = await allocate(cluster, given, { ...checks, likelyHolders }, (state, leases) => {
    const now = Date.now();
    const decision = decide(service, state, leases, now);
    return { decision, changes: reservations(keyOf(service), decision, leases, now) };
  });
  return decision;
}

/** AllocateOptions under which nothing is written: a lease that would be released is dropped from the dryRunLedger only. */
export function dryRunOptions(ledger: DryRunLedger): AllocateOptions {
  return {
    ledger,
    vacate: (unused) => ledger.transact(() => ({ changes: unused.map((drop) => ({ drop })), result: undefined })),
  };
}

function reservations(holder: string, { kind, pool, grants }: Decision, leases: LeaseView, now: number): Change[] {
  if (kind !== 'granted' || !pool) return [];
  return grants.flatMap((grant) => {
    const state = leases.at(pool.name, grant.outside, grant.protocol)?.state;
    // A reservation of its own is renewed, so that each promise has its full time.
    if (state !== undefined && state !== 'reserved' && state !== 'remembered') return [];
    const lease = {
      ...outsideOf(grant),
      pool: pool.name,
      state: 'reserved' as const,
      holder,
      servicePort: grant.port,
      uid: '',
    };
    return { put: stamped(lease, leases, now) };
  });
}
