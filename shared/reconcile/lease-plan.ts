import type { ClusterState } from '../allocator/cluster-state.js';
import type { Decision } from '../allocator/decide.js';
import { decide } from '../allocator/decide.js';
import type { Change, Lease, LeaseView } from '../allocator/lease.js';
import { isHeld, stamped } from '../allocator/lease.js';
import type { Ownership } from '../allocator/ownership.js';
import { ownershipOf, showsAnyOf, statusPorts } from '../allocator/ownership.js';
import type { Pool } from '../allocator/pool.js';
import { poolNamed } from '../allocator/pool.js';
import { outsideOf, portName } from '../allocator/ports.js';
import type { Service } from '../kube/service.js';
import { blockIndex } from '../ledger/format.js';

/** What one Service's leases should be, given the Service as it was read. */
export interface LeasePlan {
  standing: Ownership;
  /** Only for a Service that is ours. */
  decision?: Decision;
  /** False when forwarding and status are an agent's job, or must stay as they are. */
  managedHere: boolean;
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

export function planLeases(
  { holder, service, runs }: Subject,
  state: ClusterState,
  leases: LeaseView,
  now: number,
): LeasePlan {
  const standing = service ? ownershipOf(service, state.config) : 'none';
  const decision = service && standing === 'ours' ? decide(service, state, leases, now) : undefined;
  const managedHere = !decision || (decision.kind !== 'stranded' && runs(decision.pool));
  const intent: LeasePlan = {
    standing,
    decision,
    managedHere,
    changes: [],
    bound: [],
    releasing: [],
    provisional: false,
  };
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

  if (!managedHere) {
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

  const shown = service && standing === 'foreign' ? foreignLeases(holder, service, state) : [];
  const keep = new Set([...intent.bound, ...shown].map(placeOf));
  for (const lease of leases.of(holder)) {
    if (lease.state === 'foreign') {
      const pool = poolNamed(state.config, lease.pool);
      const canTell = standing !== 'foreign' || !pool || state.addresses.knows(pool);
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

function foreignLeases(holder: string, service: Service, { config, addresses }: ClusterState): Omit<Lease, 'since'>[] {
  const uid = service.metadata.uid ?? '';
  return config.pools
    .filter((pool) => showsAnyOf(service, addresses.coveredBy(pool)))
    .flatMap((pool) =>
      statusPorts(service).map((port) => ({
        ...port,
        pool: pool.name,
        state: 'foreign' as const,
        holder,
        servicePort: port.port,
        uid,
      })),
    );
}
