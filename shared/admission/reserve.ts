import type { ClusterState } from '../allocator/cluster-state.js';
import type { Decision } from '../allocator/decide.js';
import { decide } from '../allocator/decide.js';
import type { Change, LeaseView } from '../allocator/lease.js';
import { stamped } from '../allocator/lease.js';
import { outsideOf } from '../allocator/ports.js';
import type { Cluster } from '../cluster.js';
import type { Service } from '../kube/objects.js';
import { keyOf, portsOf } from '../kube/service.js';
import type { AllocateOptions } from '../ledger/allocate.js';
import { allocate } from '../ledger/allocate.js';

/** Chooses the Service's ports and reserves those that it does not hold yet. */
export async function reserve(
  cluster: Cluster,
  service: Service,
  given: ClusterState,
  options: AllocateOptions,
): Promise<Decision> {
  const { cached } = options.ledger;
  const likelyHolders = cached
    .pools()
    .flatMap((pool) => portsOf(service).flatMap(({ port, protocol }) => cached.at(pool, port, protocol) ?? []))
    .flatMap(({ state, holder }) => (state === 'bound' || state === 'foreign' ? holder : []));
  const { decision } = await allocate(cluster, given, { ...options, likelyHolders }, (state, leases) => {
    const now = cluster.clock.now();
    const decision = decide(service, state, leases, now);
    return { decision, changes: reservations(keyOf(service), decision, leases, now) };
  });
  return decision;
}

function reservations(holder: string, { refusal, pool, grants }: Decision, leases: LeaseView, now: number): Change[] {
  if (refusal || !pool) return [];
  return grants.flatMap((grant) => {
    const state = leases.at(pool.name, grant.outside, grant.protocol)?.state;
    // A reservation of its own is renewed, so that each admitted request has the full time to be stored.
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
