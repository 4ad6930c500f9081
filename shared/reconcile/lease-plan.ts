import type { ClusterState } from '../allocator/cluster-state.js';
import type { Decision } from '../allocator/decide.js';
import { decide, isFrozen } from '../allocator/decide.js';
import type { Change, Lease, LeaseView } from '../allocator/lease.js';
import { isHeld, slotOf, stamped } from '../allocator/lease.js';
import type { Ownership } from '../allocator/ownership.js';
import { isOurEntry, otherStatusWriter, ownershipOf } from '../allocator/ownership.js';
import type { Placement } from '../allocator/placement.js';
import type { Pool } from '../allocator/pool.js';
import { poolNamed } from '../allocator/pool.js';
import { inSpans, outsideOf } from '../allocator/ports.js';
import { showsAnyOf } from '../allocator/service-status.js';
import type { Ingress, Service } from '../kube/objects.js';
import { ingressOf, keyOf, portsOf } from '../kube/service.js';
import { blockIndex } from '../ledger/format.js';
import type { Observed } from './observe.js';

/** What one Service's leases should be. */
export interface LeasePlan {
  ownership: Ownership;
  /** The other load balancer whose status the Service has. */
  otherWriter?: string;
  /** The entries of its status that portlease did not write. */
  otherEntries: Ingress[];
  /** Only for a Service that portlease serves. */
  decision?: Decision;
  /** False when forwarding and status are an agent's job. */
  managedHere: boolean;
  changes: Change[];
  /** Its leases once the changes are stored. `bound` is in the order of the decision's grants. */
  bound: Lease[];
  releasing: Lease[];
  /** The new ports span ledger blocks, so they are only reserved, and the next attempt binds them. */
  reservedOnly: boolean;
  /** A pending Service gets no lease until these nodes have reported their listeners for the first time. */
  awaitedNodes?: string[];
}

type NewLease = Omit<Lease, 'since'>;

export function planLeases(
  { key, service, state }: Omit<Observed, 'forwarders'>,
  leases: LeaseView,
  now: number,
): LeasePlan {
  const ownership = service ? ownershipOf(service, state, leases) : 'none';
  const decision = service && ownership === 'ours' ? decide(service, state, leases, now) : undefined;
  const managedHere = !decision || isFrozen(decision) || state.manages(decision.pool);
  const otherWriter = service && otherStatusWriter(service, leases, state);
  const isOurs = service && otherWriter ? isOurEntry(service, leases, state) : undefined;
  const otherEntries = service && isOurs ? ingressOf(service).filter((entry) => !isOurs(entry)) : [];
  const plan: LeasePlan = {
    ownership,
    otherWriter,
    otherEntries,
    decision,
    managedHere,
    changes: [],
    bound: [],
    releasing: [],
    reservedOnly: false,
  };
  const put = (lease: NewLease): Lease => {
    const next = stamped(lease, leases, now);
    plan.changes.push({ put: next });
    return next;
  };
  const heldAt = ({ pool, port, protocol }: Omit<NewLease, 'state'>): Lease | undefined => {
    const lease = leases.at(pool, port, protocol);
    return lease && isHeld(lease, now) ? lease : undefined;
  };
  const uid = service?.metadata.uid ?? '';
  const granted = (decision?.placements ?? []).map((placement) => {
    const { grant } = placement;
    const lease: Omit<NewLease, 'state'> = {
      ...outsideOf(grant),
      pool: decision?.pool?.name ?? '',
      holder: key,
      servicePort: grant.port,
      uid,
    };
    const previous = leases.at(lease.pool, lease.port, lease.protocol);
    if ((previous?.holder === key && previous.pinned) || needsPin(placement, decision?.pool)) lease.pinned = true;
    return { lease, held: heldAt(lease) };
  });

  if (isFrozen(decision)) return plan;
  const isRunning = leases.of(key).some((lease) => lease.state === 'bound' || lease.state === 'releasing');
  if (service && decision && !isRunning && ingressOf(service).length === 0 && state.usedPorts.waitMs(now)) {
    return { ...plan, decision: { ...decision, blockers: [] }, awaitedNodes: state.usedPorts.unreported() };
  }
  if (!managedHere) {
    // Reservations are still bound, or they would expire while the agent is away.
    for (const { lease, held } of granted) if (held?.state === 'reserved') put({ ...lease, state: 'bound' });
    return { ...plan, decision: decision && { ...decision, blockers: [] } };
  }

  // If the write to a second block loses its race, the first must be undone, and only a reservation can be.
  const added = granted.filter(({ held }) => !held);
  if (new Set(added.map(({ lease }) => blockIndex(lease.port))).size > 1) {
    for (const { lease } of added) put({ ...lease, state: 'reserved', uid: '' });
    return { ...plan, reservedOnly: true };
  }
  for (const { lease, held } of granted) {
    const upToDate = held?.state === 'bound' && held.uid === uid && held.servicePort === lease.servicePort;
    plan.bound.push(upToDate ? held : put({ ...lease, state: 'bound' }));
  }

  const foreign = service && ownership === 'foreign' ? foreignLeases(service, state) : [];
  const keep = new Set([...plan.bound, ...foreign].map(slotOf));
  for (const lease of leases.of(key)) {
    if (lease.state === 'foreign') {
      // Only the agent knows the addresses of a pool that names an interface.
      const pool = poolNamed(state.config, lease.pool);
      const canTell = ownership !== 'foreign' || (pool ? state.addresses.knows(pool) : !state.configError);
      if (canTell && !keep.has(slotOf(lease))) plan.changes.push({ drop: lease });
    } else if (ownership === 'foreign' || !keep.has(slotOf(lease))) {
      if (lease.state === 'bound') plan.releasing.push(put({ ...lease, state: 'releasing' }));
      if (lease.state === 'releasing') plan.releasing.push(lease);
    }
  }
  for (const lease of foreign) {
    const held = heldAt(lease);
    if (!held || (held.state === 'reserved' && held.holder === key)) put(lease);
  }
  return plan;
}

function needsPin({ grant, why }: Placement, pool: Pool | undefined): boolean {
  const byHand = why.code === 'pinned' || why.code === 'preferred';
  return byHand && grant.outside !== grant.port && !inSpans(pool?.range ?? [], grant.outside);
}

/** The ports that another load balancer's Service shows on the addresses of portlease's pools. */
function foreignLeases(service: Service, { config, addresses }: ClusterState): NewLease[] {
  const owner = { state: 'foreign', holder: keyOf(service), uid: service.metadata.uid ?? '' } as const;
  return config.pools
    .filter((pool) => showsAnyOf(service, addresses.reachOf(pool)))
    .flatMap((pool) =>
      portsOf(service).map(({ port, protocol }) => ({ port, protocol, ...owner, pool: pool.name, servicePort: port })),
    );
}
