import type { AnnouncementProblem } from '../announce/problem.js';
import { samePortRefusal, wishCaveats, wishesOf } from '../announce/wishes.js';
import { ignoredByDataPlane } from '../dataplanes/capabilities.js';
import { familyOf } from '../ip.js';
import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { assignedTo, keyOf, namelessPrefix, portsOf } from '../kube/service.js';
import { Availability } from './availability.js';
import type { Unmet } from './choose.js';
import { choosePorts } from './choose.js';
import type { RequestedPort } from './claim.js';
import { MAX_PORTS } from './claim.js';
import type { ClusterState } from './cluster-state.js';
import { inheritedPorts, preferInherited } from './inherited.js';
import type { Lease, LeaseView } from './lease.js';
import { poolRequests } from './other-annotations.js';
import { otherStatusWriter } from './ownership.js';
import { requestedPorts } from './pins.js';
import type { Placement } from './placement.js';
import { placementsOf } from './placement.js';
import type { Pool } from './pool.js';
import { poolNamed } from './pool.js';
import { portCaveats } from './port-caveats.js';
import type { Grant } from './ports.js';
import { outsideName, outsideOf } from './ports.js';
import { portsInUse } from './ports-in-use.js';
import type { Caveat, Refusal } from './refusal.js';
import { isTemporary } from './refusal.js';
import { currentPool, poolByAddress, poolInStatus, selectPool } from './select-pool.js';
import { statusGrants } from './service-status.js';
import { Siblings } from './siblings.js';

export interface Decision {
  /** The pool that the Service is in or, if it was refused and is in none, the one that it asked for. */
  pool?: Pool;
  /** After a refusal, only the ports that it keeps. */
  grants: Grant[];
  /** One for each grant. */
  placements: Placement[];
  refusal?: Refusal;
  caveats: (Caveat | AnnouncementProblem)[];
  /** See `Choice`. */
  blockers: Lease[];
  /** The preferred ports for which it keeps a place in line. */
  awaits?: Grant[];
  /** What keeps it from the ports that it prefers. */
  unmet?: Unmet[];
  /** Services that must be read before this decision is final. See `Siblings`. */
  unread?: ServiceKey[];
  /** The ports of the Service that it replaces, as far as it does not have them yet. */
  inherits?: Grant[];
  /** Whether it is granted a port that its status does not show yet. */
  opensPorts?: boolean;
  /** Whether a port that it has or is granted is open for a Service that the ledger does not name as its holder. */
  contradictsLedger?: boolean;
}

/** The pool and the ports for a Service that portlease serves. Admission and the reconciler both decide here. */
export function decide(service: Service, state: ClusterState, leases: LeaseView, now: number): Decision {
  const { config, configError } = state;
  const nothing = { grants: [], placements: [], caveats: [], blockers: [] };
  if (configError) return { ...nothing, refusal: { code: 'config-broken', reason: configError.message } };
  const current = currentPool(service, state, leases);

  // A refused Service keeps what it has in its current pool.
  const refuse = (refusal: Refusal, asked?: Pool, blockers: Lease[] = []): Decision => {
    const pool = poolNamed(config, current);
    if (current && !pool) return { ...nothing, refusal: { code: 'pool-removed', pool: current } };
    if (!pool) return { ...nothing, pool: asked, refusal, blockers };
    const availability = availabilityFor(service, pool, state, leases, now);
    // A reservation that raced past the limit is not bound.
    const grants = availability
      .kept()
      .filter(
        (grant) =>
          refusal.code !== 'namespace-limit' ||
          availability.leaseOn(grant.outside, grant.protocol)?.state !== 'reserved',
      );
    return { ...nothing, pool, grants, placements: placementsOf(grants, availability), refusal, blockers };
  };

  const pool = selectPool(service, current, state, leases);
  if ('code' in pool) return refuse(pool);
  const ports = portsOf(service);
  if (ports.length > MAX_PORTS) return refuse({ code: 'too-many-ports', count: ports.length });
  const wishes = wishesOf(service);
  const requested = requestedPorts(service, wishes.samePort);
  if ('code' in requested) return refuse(requested);

  const unfollowable = samePortRefusal(wishes, pool);
  if (unfollowable) return refuse(unfollowable);

  const availability = availabilityFor(service, pool, state, leases, now, requested);
  const inherited = preferInherited(requested, inheritedPorts(service, availability));
  const choice = choosePorts(availability);
  const { unmet = [] } = choice;
  const granted = choice.kind === 'granted' ? choice.grants : availability.kept();
  const has = new Set(granted.map(outsideName));
  const shown = new Set(availability.claim.inStatus.map(outsideName));
  const opened = granted.filter((grant) => !shown.has(outsideName(grant)));
  const waiting = {
    unmet,
    awaits: awaitedAmong(unmet, availability),
    inherits: inherited.filter((grant) => !has.has(outsideName(grant))),
    unread: [...(availability.context.siblings?.unread ?? [])],
    opensPorts: opened.length > 0,
    contradictsLedger: contradictsLedger(service, opened, availability, state),
  };
  if (choice.kind === 'refused')
    return { ...refuse(notingFamilies(choice.refusal, service, pool, state), pool, choice.blockers), ...waiting };
  const { grants, blockers } = choice;
  const caveats = [
    ...addressCaveats(service, pool, state),
    ...ignoredByDataPlane(service, pool),
    ...portCaveats(grants, availability),
    ...wishCaveats(wishes, service, pool, state.network.nodes.length),
  ];
  return {
    pool,
    grants,
    placements: placementsOf(grants, availability, unmet),
    ...waiting,
    caveats,
    blockers,
  };
}

function contradictsLedger(
  service: Service,
  opened: Grant[],
  availability: Availability,
  state: ClusterState,
): boolean {
  const { claim, pool, leases } = availability;
  const isUnrecorded = (grant: Grant): boolean =>
    availability.leaseOn(grant.outside, grant.protocol)?.holder !== claim.holder;
  const isOpenForOthers = (grant: Grant): boolean | undefined =>
    state.openFor?.(pool.name, outsideOf(grant)).some((holder) => holder !== claim.holder);
  return (
    (claim.inStatus.some(isUnrecorded) && !otherStatusWriter(service, leases, state)) || opened.some(isOpenForOthers)
  );
}

/** Whether the Service's pool can't be known now, so that it stays as it is. See `planFrozen`. */
export function isFrozen(decision: Decision | undefined): boolean {
  return decision?.refusal?.code === 'pool-removed' || decision?.refusal?.code === 'config-broken';
}

export function availabilityFor(
  service: Service,
  pool: Pool,
  state: ClusterState,
  leases: LeaseView,
  now: number,
  requested: RequestedPort[] = portsOf(service).map(({ port, protocol }) => ({ port, protocol })),
): Availability {
  const claim = {
    holder: keyOf(service),
    requested,
    inStatus: poolInStatus(service, state) === pool.name ? statusGrants(service, leases) : [],
    annotated: assignedTo(service),
    reservedAs: namelessPrefix(service),
  };
  const removedPools = leases.pools().filter((name) => !poolNamed(state.config, name));
  return new Availability(claim, pool, leases, {
    now,
    removedPools,
    siblings: new Siblings(service, pool, leases, state.services, now),
    portsInUse: portsInUse(service, pool, state, leases, now, requested),
    waiters: state.usedPorts.waiters,
    recentlyRefused: state.recentlyRefused,
    isCrowded: state.isCrowded,
  });
}

/** Only ports that it will get when their turn comes, and that someone has or had. Others must stay open to all. */
function awaitedAmong(unmet: Unmet[], availability: Availability): Grant[] {
  const { leases, pool } = availability;
  const isBarred = (grant: Grant): boolean => {
    const conflict = availability.conflict(grant);
    return conflict !== undefined && !isTemporary(conflict.obstacle);
  };
  return unmet
    .flatMap(({ grants }) => (grants.some(isBarred) ? [] : grants))
    .filter((grant) => leases.at(pool.name, grant.outside, grant.protocol) || availability.conflict(grant));
}

function notingFamilies(refusal: Refusal, { spec }: Service, pool: Pool, state: ClusterState): Refusal {
  const singleStack = (spec.ipFamilyPolicy ?? 'SingleStack') === 'SingleStack' && (spec.ipFamilies?.length ?? 1) === 1;
  const dualStackPool = new Set(state.addresses.coveredBy(pool).map(familyOf)).size > 1;
  if (!('conflict' in refusal) || refusal.conflict.obstacle.code !== 'held' || !singleStack || !dualStackPool)
    return refusal;
  return { ...refusal, conflict: { ...refusal.conflict, acrossFamilies: true } };
}

function addressCaveats(service: Service, pool: Pool, state: ClusterState): Caveat[] {
  const caveats = poolRequests(service, state)
    .filter(({ pools }) => !pools.includes(pool))
    .map(({ annotation, value }): Caveat => ({ code: 'annotation-ignored', annotation, value, pool: pool.name }));
  for (const family of service.spec.ipFamilyPolicy === 'RequireDualStack' ? ['IPv4', 'IPv6'] : [])
    if (!state.addresses.hasFamily(pool, family)) caveats.push({ code: 'family-missing', family, pool: pool.name });
  const address = service.spec.loadBalancerIP;
  if (address && poolByAddress(service, pool.name, state) !== pool)
    caveats.push({ code: 'address-ignored', address, pool: pool.name });
  return caveats;
}
