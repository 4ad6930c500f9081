import { type Decision, decide } from '../claims/decide.js';
import type { Facts } from '../claims/facts.js';
import { holderOf, portsOf, type Service } from '../claims/service.js';
import type { Cluster } from '../cluster.js';
import { type Change, type LeaseView, stamped } from '../leasing/lease.js';
import { outsideOf } from '../leasing/ports.js';
import type { Rehearsal } from '../ledger/rehearsal.js';
import { type Checks, transactChecked } from '../sync/checked.js';

/** Chooses the Service's ports and reserves those that it does not hold yet. */
export async function reserve(cluster: Cluster, service: Service, given: Facts, checks: Checks): Promise<Decision> {
  const { cached } = checks.ledger;
  const suspects = cached
    .pools()
    .flatMap((pool) => portsOf(service).flatMap(({ port, protocol }) => cached.at(pool, port, protocol) ?? []))
    .flatMap(({ state, holder }) => (state === 'bound' || state === 'foreign' ? holder : []));
  const { decision } = await transactChecked(cluster, given, { ...checks, suspects }, (facts, leases) => {
    const now = Date.now();
    const decision = decide(service, facts, leases, now);
    return { decision, changes: reservations(holderOf(service), decision, leases, now) };
  });
  return decision;
}

/** Checks under which nothing is written: a lease that would be released is dropped from the rehearsal only. */
export function rehearsing(ledger: Rehearsal): Checks {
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
