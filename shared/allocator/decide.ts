import { assignedTo } from '../annotations/assigned.js';
import { overlongAnnotation } from '../annotations/limits.js';
import { requestedPorts } from '../annotations/pins.js';
import { allPortsOf, assignedRanges } from '../annotations/port-range.js';
import { samePortsOf } from '../annotations/reader.js';
import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { ingressOf, keyOf, namelessPrefix, portsOf } from '../kube/service.js';
import type { RequestedPort } from '../model/claim.js';
import type { Lease, LeaseView } from '../model/lease.js';
import { ON_SOME_NODES } from '../model/lease.js';
import { isTemporary } from '../model/obstacle.js';
import type { Placement } from '../model/placement.js';
import type { Pool } from '../model/pool.js';
import { poolNamed } from '../model/pool.js';
import type { Grant } from '../model/ports.js';
import { MAX_PORTS, outsideName, outsideOf, portName } from '../model/ports.js';
import type { Problem } from '../model/problem.js';
import { Availability } from './availability.js';
import type { Unmet } from './choice.js';
import { choosePorts } from './choose.js';
import type { ClusterState, Reads } from './cluster-state.js';
import { ignoredByDataPlane } from './data-plane-limits.js';
import type { Decision } from './decision.js';
import { UNDECIDED } from './decision.js';
import { placementsOf } from './explain-grants.js';
import { preferInherited, refusalToWait, replacementFor } from './hand-over/replacement.js';
import { isOurEntry, otherStatusWriter } from './ownership.js';
import { hasPodOnPort, ruleFor } from './ownership-rule.js';
import { poolRequests } from './pool-requests.js';
import { portCaveats } from './port-caveats.js';
import { portsInUse } from './ports-in-use.js';
import { currentPool, poolByAddress, poolInStatus, selectPool } from './select-pool.js';
import { showsAnyOf, statusGrants } from './service-status.js';
import { Siblings } from './siblings.js';

/** The pool and the ports for a Service that portlease serves. Admission and the reconciler both decide here. */
export function decide(service: Service, state: ClusterState, leases: LeaseView, now: number): Decision {
  const { config, configError } = state;
  if (configError) return { ...UNDECIDED, refusal: { code: 'config-broken', reason: configError.message } };
  const current = currentPool(service, state, leases);
  // A refused Service keeps what it has in its current pool.
  const refuse = (refusal: Problem, asked?: Pool): Decision => {
    const pool = poolNamed(config, current);
    if (current && !pool) return { ...UNDECIDED, refusal: { code: 'pool-removed', pool: current } };
    if (!pool) return { ...UNDECIDED, pool: asked, refusal };
    const availability = availabilityFor(service, pool, state, leases, now);
    // A reservation that raced past the limit is not bound.
    const grants = availability
      .kept()
      .filter(
        (grant) =>
          refusal.code !== 'namespace-limit' ||
          availability.leaseOn(grant.outside, grant.protocol)?.state !== 'reserved',
      );
    return { ...UNDECIDED, pool, grants, placements: placementsOf(grants, availability), refusal };
  };

  const pool = overlongAnnotation(service) ?? selectPool(service, current, state, leases);
  if ('code' in pool) return refuse(pool);
  const requested = requestOf(service, pool);
  if ('code' in requested) return refuse(requested);

  const availability = availabilityFor(service, pool, state, leases, now, requested);
  const replacement = replacementFor(service, availability);
  const inherited = preferInherited(requested, replacement.inherited);
  const choice = choosePorts(availability);
  const grants = choice.kind === 'granted' ? choice.grants : availability.kept();
  const has = new Set(grants.map(outsideName));
  // The ports that another load balancer shows are ones that portlease has yet to open.
  const isOurStatus = ingressOf(service).every(isOurEntry(service, leases, state));
  const open = new Set(isOurStatus ? availability.claim.inStatus.map(outsideName) : []);
  const opened = grants.filter((grant) => !open.has(outsideName(grant)));
  const { unmet = [], awaited = [], blockers } = choice;
  const awaits = [...awaitedAmong(unmet, availability), ...awaited];
  const hasTurn =
    awaits.length === 0 || state.waiters.hasRoomFor({ holder: keyOf(service), pool: pool.name, grants: awaits });
  const inherits = inherited.filter((grant) => !has.has(outsideName(grant)));
  const outcome = {
    pendingPorts: { awaits, hasTurn, unmet, inherits, successorMarks: replacement.marks },
    preconditions: {
      blockers,
      unread: [...(availability.context.siblings?.unread ?? [])],
      opensPorts: opened.length > 0,
      contradictsLedger: contradictsLedger(service, opened, availability, state),
      unrecorded: unrecordedHolders(opened, availability, state),
    },
    caveats: hasTurn ? [] : [{ code: 'no-turn' } as const],
  };
  if (choice.kind === 'refused') {
    const refusal =
      refusalToWait(choice.refusal, requested, inherited, pool) ?? notingFamilies(choice.refusal, service, state);
    return { ...refuse(refusal, pool), ...outcome };
  }

  const placements = placementsOf(grants, availability, unmet, hasTurn);
  const loss = lossByTakeOver(service, placements, availability, state);
  if (loss) return { ...refuse(loss, pool), preconditions: outcome.preconditions };
  const caveats = [
    ...outcome.caveats,
    ...addressCaveats(service, pool, state),
    ...ignoredByDataPlane(service, pool),
    ...portCaveats(grants, availability),
  ];
  return { pool, grants, placements, ...outcome, caveats };
}

/** The ports that it asks for, unless no pool or not this one could give them. */
function requestOf(service: Service, pool: Pool): RequestedPort[] | Problem {
  const count = portsOf(service).length;
  if (count > MAX_PORTS) return { code: 'too-many-ports', count };
  const samePort = samePortsOf(service);
  const requested = requestedPorts(service, samePort.ports);
  if ('code' in requested) return requested;
  if (!pool.capabilities.ranges && requested.length > count)
    return { code: 'range-unsupported', dataPlane: pool.dataPlane };
  // `same-port` decides where traffic goes, so a Service is refused if it can't be followed.
  if (samePort.fault) return { code: 'invalid-same-port', fault: samePort.fault };
  if (samePort.ports.size > 0 && !pool.capabilities.samePort)
    return { code: 'same-port-unsupported', dataPlane: pool.dataPlane };
  return requested;
}

function contradictsLedger(
  service: Service,
  opened: Grant[],
  availability: Availability,
  state: Reads<'config' | 'addresses' | 'others'>,
): boolean {
  const { claim, pool, leases } = availability;
  const isUnrecorded = (grant: Grant): boolean =>
    availability.leaseOn(grant.outside, grant.protocol)?.holder !== claim.holder;
  const { directory } = state.others;
  const isOpenForOthers = (grant: Grant): boolean =>
    directory !== 'unread' && directory.openFor(pool.name, outsideOf(grant)).some((holder) => holder !== claim.holder);
  return (
    (claim.inStatus.some(isUnrecorded) && !otherStatusWriter(service, leases, state)) || opened.some(isOpenForOthers)
  );
}

/** Another load balancer may show 443 on the pool's address before a reconcile has recorded that in the ledger. */
function unrecordedHolders(
  opened: Grant[],
  availability: Availability,
  { others: { directory }, addresses }: Reads<'addresses' | 'others'>,
): ServiceKey[] {
  if (directory === 'unread') return [];
  return opened
    .flatMap((grant) => directory.shownByOthers(outsideOf(grant)))
    .filter((other) => showsAnyOf(other, addresses.reachOf(availability.pool)))
    .map(keyOf)
    .filter((holder) => holder !== availability.claim.holder);
}

/** Whether the Service's pool can't be known now, so that it stays as it is. See `planCloseOnly`. */
export function isCloseOnly(decision: Decision | undefined): boolean {
  return decision?.refusal?.code === 'pool-removed' || decision?.refusal?.code === 'config-broken';
}

export function availabilityFor(
  service: Service,
  pool: Pool,
  state: ClusterState,
  leases: LeaseView,
  now: number,
  requested: RequestedPort[] = allPortsOf(service).map(({ port, protocol }) => ({ port, protocol })),
): Availability {
  const claim = {
    holder: keyOf(service),
    requested,
    inStatus:
      poolInStatus(service, state) === pool.name
        ? [...answeringGrants(service, state, leases), ...boundRanges(service, pool, leases)]
        : [],
    annotated: assignedTo(service),
    reservedAs: namelessPrefix(service),
  };
  const removedPools = leases.pools().filter((name) => !poolNamed(state.config, name));
  const siblings = new Siblings(service, pool, leases, state.others, now);
  return new Availability(claim, pool, leases, {
    now,
    removedPools,
    siblings,
    isStored: (lease) => siblings.isStored(lease),
    isElsewhere: state.onlyNodes && ((lease) => isOnOtherNodes(lease, siblings, state)),
    portsInUse: portsInUse(service, pool, state, leases, now, requested),
    waiters: state.waiters,
    recentlyRefused: state.hostRefusals.lately,
  });
}

/**
 * Another load balancer's status lists no ports, so it seems to show one that was just added, or that only a deleted
 * namesake had. Under an `OwnershipRule` its pods tell which ports answer.
 */
function answeringGrants(service: Service, state: ClusterState, leases: LeaseView): Grant[] {
  const grants = statusGrants(service, leases);
  if (!ruleFor(service, state.config) || !otherStatusWriter(service, leases, state)) return grants;
  return grants.filter((grant) => hasPodOnPort(service, outsideOf(grant), state));
}

function isOnOtherNodes(lease: Lease, siblings: Siblings, state: Reads<'addresses' | 'onlyNodes'>): boolean {
  const isReserved = lease.state === 'reserved' && lease.uid === ON_SOME_NODES;
  const found = isReserved || lease.state === 'foreign' ? siblings.holderOf(lease) : undefined;
  // Helm creates a chart's Services at once. Two that each chose some nodes for one port most likely chose different ones.
  if (isReserved && found?.length === 0) return true;
  const [holder] = found ?? [];
  if (!holder || holder.spec.loadBalancerClass) return false;
  return !state.addresses.nodesFor(holder.metadata.labels).some(({ name }) => state.onlyNodes?.has(name));
}

/** A status lists no range. Anyone can write the annotation that does, so a lease must confirm each port. */
function boundRanges(service: Service, pool: Pool, leases: LeaseView): Grant[] {
  return assignedRanges(service).filter(({ outside, protocol }) => {
    const lease = leases.at(pool.name, outside, protocol);
    return lease?.state === 'bound' && lease.holder === keyOf(service);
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

/** Another load balancer's Service keeps each port that answers, unless its owner has chosen another. */
function lossByTakeOver(
  service: Service,
  placements: Placement[],
  availability: Availability,
  state: Reads<'config' | 'addresses'>,
): Problem | undefined {
  const { claim, leases } = availability;
  if (!otherStatusWriter(service, leases, state) || ruleFor(service, state.config)) return undefined;
  const answering = new Map(statusGrants(service, leases).map((grant) => [portName(grant), grant.outside]));
  for (const [index, { grant }] of placements.entries()) {
    const { pin, prefer } = claim.requested[index] ?? {};
    const outside = answering.get(portName(grant)) ?? grant.outside;
    if (outside === grant.outside || (pin ?? prefer) !== undefined) continue;
    return { code: 'take-over-moves-port', grant, obstacle: availability.conflict({ ...grant, outside })?.obstacle };
  }
  return undefined;
}

/** Notes if the port's holder uses none of the Service's IP families. */
function notingFamilies(refusal: Problem, { spec }: Service, state: Reads<'others' | 'network'>): Problem {
  if (!('conflict' in refusal) || refusal.conflict.obstacle.code !== 'leased') return refusal;
  const holders = state.others.behind(refusal.conflict.obstacle.lease.holder);
  const [holder] = holders === 'unread' ? [] : holders;
  const isSingleStack = (spec.ipFamilyPolicy ?? 'SingleStack') === 'SingleStack';
  const families = spec.ipFamilies ?? [state.network.defaultFamily];
  const acrossFamilies = isSingleStack && holder?.spec.ipFamilies?.every((family) => !families.includes(family));
  return acrossFamilies ? { ...refusal, conflict: { ...refusal.conflict, acrossFamilies } } : refusal;
}

function addressCaveats(
  service: Service,
  pool: Pool,
  state: Reads<'config' | 'addresses' | 'namespaceLabels'>,
): Problem[] {
  const caveats = poolRequests(service, state)
    .filter(({ pools }) => !pools.includes(pool))
    .map(({ annotation, value }): Problem => ({ code: 'annotation-ignored', annotation, value, pool: pool.name }));
  for (const family of service.spec.ipFamilyPolicy === 'RequireDualStack' ? ['IPv4', 'IPv6'] : [])
    if (!state.addresses.hasFamily(pool, family)) caveats.push({ code: 'family-missing', family, pool: pool.name });
  const address = service.spec.loadBalancerIP;
  if (address && poolByAddress(service, pool.name, state) !== pool)
    caveats.push({ code: 'address-ignored', address, pool: pool.name });
  return caveats;
}
