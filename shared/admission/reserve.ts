import type { ClusterState } from '../allocator/cluster-state.js';
import type { Decision } from '../allocator/decision.js';
import { ownershipOf } from '../allocator/ownership.js';
import type { Assignment, LeftToOther } from '../allocator/ownership-rule.js';
import { ruleFor } from '../allocator/ownership-rule.js';
import { whoServes } from '../allocator/who-serves.js';
import { allPortsOf } from '../annotations/port-range.js';
import type { ServiceSource } from '../cluster/services.js';
import type { Api } from '../kube/api.js';
import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { keyOf } from '../kube/service.js';
import type { AllocateOptions } from '../ledger/allocate.js';
import { allocate } from '../ledger/allocate.js';
import { blockIndex } from '../ledger/format.js';
import type { Snapshot } from '../ledger/snapshot.js';
import type { Change, Lease, LeaseView } from '../model/lease.js';
import { isLeased, lastHolderIn, ON_SOME_NODES, stamped } from '../model/lease.js';
import type { Problem } from '../model/problem.js';
import type { PublisherPlan } from '../outputs/publisher.js';
import { planPublishing } from '../outputs/publishing.js';
import type { Candidate } from './candidate.js';
import { isDenied } from './denial.js';
import { refuseExternalIps } from './external-ips.js';

/** Admission runs before quotas and validation, so these bound what requests that then fail can take. */
const MAX_RESERVED_PER_NAMESPACE = 2000;
const MAX_NEW_BLOCKS = 10;

interface Reserved {
  /** Missing if the Service is another load balancer's. */
  decision?: Decision;
  /** Set if the decision is about the ports that another load balancer is to open. */
  leftToOther?: { warnings: Problem[] };
  publishing?: PublisherPlan[];
  changes: Change[];
  /** The limit that kept the ports from being reserved. The reconciler assigns them once the Service is stored. */
  postponed?: Problem;
}

/** Chooses the Service's ports and reserves those that it does not hold yet. */
export function reserve(
  { api, services }: { api: Api; services: ServiceSource },
  candidate: Candidate,
  given: ClusterState,
  options: AllocateOptions,
): Promise<Reserved> {
  const { service } = candidate;
  const { cached } = options.ledger;
  const likelyHolders = cached
    .pools()
    .flatMap((pool) => allPortsOf(service).flatMap(({ port, protocol }) => cached.at(pool, port, protocol) ?? []))
    .flatMap(({ state, holder }) => (state === 'bound' || state === 'foreign' ? holder : []));

  return allocate(services, given, { ...options, likelyHolders }, (state, leases): Reserved => {
    const now = api.serverTime();
    const assignment = assignmentFor(candidate, state, leases, now);
    if (assignment.ownership === 'none') return { changes: [] };
    if (assignment.ownership === 'foreign') return leaveToOther(service, assignment, leases, now);
    const decision = refuseExternalIps(candidate, state, leases, now) ?? assignment.decision;
    const reservations = reservationsFor(keyOf(service), decision, leases, now);
    const postponed = limitReached(service, reservations, leases, now);
    // A refused request leaves no trace, and one that is let in to wait is a successor from now on.
    const marks = isDenied(candidate, decision) ? [] : decision.pendingPorts.successorMarks;
    const gained = marks.filter(({ successor }) => successor);
    return {
      decision,
      publishing: planPublishing(service, decision, state, leases, now),
      postponed,
      changes: [...gained, ...(postponed ? [] : reservations)].map((put) => ({ put })),
    };
  });
}

function assignmentFor(candidate: Candidate, state: ClusterState, leases: LeaseView, now: number): Assignment {
  const { service } = candidate;
  const rule = ruleFor(service, state.config);
  if (rule && ownershipOf(service, state, leases) === 'foreign') return rule.review(candidate, state, leases, now);
  return whoServes(service, state, leases, now);
}

/** Reserves the ports that another load balancer is about to open, so that the next request already finds them taken. */
function leaveToOther(
  service: Service,
  { opening, adoptionRefused }: LeftToOther,
  leases: Snapshot,
  now: number,
): Reserved {
  if (!opening) return { changes: [], decision: adoptionRefused };
  const { decision, pools, isOnSomeNodes, warnings } = opening;
  const reservations = pools
    .flatMap((pool) => reservationsFor(keyOf(service), { ...decision, pool }, leases, now))
    .map((lease) => (isOnSomeNodes ? { ...lease, uid: ON_SOME_NODES } : lease));
  const changes = limitReached(service, reservations, leases, now) ? [] : reservations.map((put) => ({ put }));
  return { changes, decision, leftToOther: { warnings } };
}

function reservationsFor(
  holder: ServiceKey,
  { refusal, pool, grants }: Decision,
  leases: LeaseView,
  now: number,
): Lease[] {
  if (refusal || !pool) return [];
  return grants.flatMap((grant) => {
    const there = leases.at(pool.name, grant.outside, grant.protocol);
    if (there && isLeased(there, now) && (there.state !== 'reserved' || there.holder !== holder)) return [];
    const previous = lastHolderIn(there);
    const pinned = previous?.holder === holder ? previous.pinned : undefined;
    // A retry gets no new time, or a request that always fails would keep the port from everyone.
    const isRetry = there?.holder === holder && isLeased(there, now);
    return stamped(
      {
        port: grant.outside,
        protocol: grant.protocol,
        pool: pool.name,
        state: 'reserved',
        holder,
        servicePort: grant.port,
        uid: '',
        pinned,
        previous,
      },
      leases,
      isRetry ? there.since : now,
    );
  });
}

function limitReached(service: Service, reservations: Lease[], leases: Snapshot, now: number): Problem | undefined {
  if (reservations.length === 0) return undefined;
  const prefix = `${service.metadata.namespace}/`;
  const counts = (lease?: Lease): boolean =>
    lease?.state === 'reserved' && lease.holder.startsWith(prefix) && isLeased(lease, now);
  const fresh = reservations.filter(({ pool, port, protocol }) => !counts(leases.at(pool, port, protocol)));
  if (leases.reservations().filter(counts).length + fresh.length > MAX_RESERVED_PER_NAMESPACE)
    return { code: 'too-many-reserved', limit: MAX_RESERVED_PER_NAMESPACE };
  const added = new Set(
    reservations.filter((lease) => !leases.blockFor(lease).stored).map(({ port }) => blockIndex(port)),
  );
  return added.size > MAX_NEW_BLOCKS ? { code: 'too-many-blocks', limit: MAX_NEW_BLOCKS } : undefined;
}
