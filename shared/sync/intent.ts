import { type Decision, decide } from '../claims/decide.js';
import type { Facts } from '../claims/facts.js';
import type { Service } from '../claims/service.js';
import { type Standing, shownPorts, showsAnyOf, standingOf } from '../claims/standing.js';
import { type Change, isHeld, type Lease, type LeaseView, stamped } from '../leasing/lease.js';
import { type Pool, poolNamed } from '../leasing/pool.js';
import { outsideOf, portName } from '../leasing/ports.js';
import { blockIndex } from '../ledger/format.js';

/** What one Service's leases should be, given the Service as it was read. */
export interface Intent {
  standing: Standing;
  /** Only for a Service that is ours. */
  decision?: Decision;
  /** False when forwarding and status are an agent's job, or must stay as they are. */
  inCharge: boolean;
  changes: Change[];
  /** Its leases once the changes are stored. `bound` is in the order of the decision's grants. */
  bound: Lease[];
  releasing: Lease[];
  /** The new ports span blocks, so they are only reserved, and the next pass binds them. */
  provisional: boolean;
}

export interface Subject {
  holder: string;
  service: Service | undefined;
  runs(pool: Pool | undefined): boolean;
}

export function intentOf({ holder, service, runs }: Subject, facts: Facts, leases: LeaseView, now: number): Intent {
  const standing = service ? standingOf(service, facts.config) : 'none';
  const decision = service && standing === 'ours' ? decide(service, facts, leases, now) : undefined;
  const inCharge = !decision || (decision.kind !== 'stranded' && runs(decision.pool));
  const intent: Intent = { standing, decision, inCharge, changes: [], bound: [], releasing: [], provisional: false };
  const put = (lease: Omit<Lease, 'since'>): Lease => {
    const next = stamped(lease, leases, now);
    intent.changes.push({ put: next });
    return next;
  };
  const uid = service?.metadata.uid ?? '';
  const wanted = (decision?.grants ?? []).map((grant) => {
    const lease = { ...outsideOf(grant), pool: decision?.pool?.name ?? '', holder, servicePort: grant.port, uid };
    const current = leases.at(lease.pool, lease.port, lease.protocol);
    return { lease, held: current && isHeld(current, now) ? current : undefined };
  });

  if (!inCharge) {
    // Admission's promise must not lapse while the agent is away.
    for (const { lease, held } of wanted) if (held?.state === 'reserved') put({ ...lease, state: 'bound' });
    return { ...intent, decision: decision && { ...decision, blockers: [] } };
  }

  // Only a reservation can be taken back if a write to a later block loses its race.
  const fresh = wanted.filter(({ held }) => !held);
  if (new Set(fresh.map(({ lease }) => blockIndex(lease.port))).size > 1) {
    for (const { lease } of fresh) put({ ...lease, state: 'reserved', uid: '' });
    return { ...intent, provisional: true };
  }
  for (const { lease, held } of wanted) {
    const right = held?.state === 'bound' && held.uid === uid && held.servicePort === lease.servicePort;
    intent.bound.push(right ? held : put({ ...lease, state: 'bound' }));
  }

  const shown = service && standing === 'foreign' ? foreignLeases(holder, service, facts) : [];
  const keep = new Set([...intent.bound, ...shown].map(placeOf));
  for (const lease of leases.of(holder)) {
    if (lease.state === 'foreign') {
      const pool = poolNamed(facts.config, lease.pool);
      const canTell = standing !== 'foreign' || !pool || facts.addresses.knows(pool);
      if (canTell && !keep.has(placeOf(lease))) intent.changes.push({ drop: lease });
    } else if (standing === 'foreign' || !keep.has(placeOf(lease))) {
      if (lease.state === 'bound') intent.releasing.push(put({ ...lease, state: 'releasing' }));
      if (lease.state === 'releasing') intent.releasing.push(lease);
    }
  }
  for (const lease of shown) {
    const current = leases.at(lease.pool, lease.port, lease.protocol);
    if (!current || !isHeld(current, now) || (current.state === 'reserved' && current.holder === holder)) put(lease);
  }
  return intent;
}

function placeOf(lease: Omit<Lease, 'since'>): string {
  return `${lease.pool} ${portName(lease)}`;
}

function foreignLeases(holder: string, service: Service, { config, addresses }: Facts): Omit<Lease, 'since'>[] {
  const uid = service.metadata.uid ?? '';
  return config.pools
    .filter((pool) => showsAnyOf(service, addresses.coveredBy(pool)))
    .flatMap((pool) =>
      shownPorts(service).map((port) => ({
        ...port,
        pool: pool.name,
        state: 'foreign' as const,
        holder,
        servicePort: port.port,
        uid,
      })),
    );
}
