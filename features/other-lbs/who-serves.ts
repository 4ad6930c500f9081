import { newWishIn } from '../../shared/admission/mistakes.js';
import type { ClusterState } from '../../shared/allocator/cluster-state.js';
import { availabilityFor, decide } from '../../shared/allocator/decide.js';
import type { Decision } from '../../shared/allocator/decision.js';
import { UNDECIDED } from '../../shared/allocator/decision.js';
import { isForwarded } from '../../shared/allocator/ownership.js';
import type { Assignment } from '../../shared/allocator/ownership-rule.js';
import { annotationsWhere } from '../../shared/annotations/limits.js';
import { ON_CONFLICT } from '../../shared/annotations/names.js';
import type { Service } from '../../shared/kube/objects.js';
import { annotationOf, keyOf, portsOf } from '../../shared/kube/service.js';
import type { Lease, LeaseView } from '../../shared/model/lease.js';
import { grantIn, isVerifiable } from '../../shared/model/lease.js';
import type { Conflict } from '../../shared/model/obstacle.js';
import type { Grant, Port } from '../../shared/model/ports.js';
import { portName } from '../../shared/model/ports.js';
import type { Problem } from '../../shared/model/problem.js';
import { awaitsOldPod, isBlocked, isOnSomeNodes, podInTheWay, poolsReachedBy, takesLeasedPort } from './service-lb.js';
import { serviceLbNodes } from './service-lb-nodes.js';
import { standingBesideServiceLb } from './standing.js';

/** `forServiceLb` is set if it goes to ServiceLB now: its own numbers, and what that decision took for granted. */
type Choice = Assignment & { forServiceLb?: Decision };

/** Only the stored version tells who serves a Service, since a request may never be stored. */
export function reviewRequest(
  request: { service: Service; old?: Service },
  state: ClusterState,
  leases: LeaseView,
  now: number,
): Assignment {
  const { service, old } = request;
  const isNew = old?.spec.type !== 'LoadBalancer';
  const isServed = !isNew && standingBesideServiceLb(old, state, leases) === 'theirs';
  const had = new Set(isServed ? portsOf(old).map(portName) : []);
  const added = portsOf(service).filter((port) => !had.has(portName(port)));
  const choice: Choice = isServed
    ? { ownership: 'foreign', forServiceLb: decideHostPorts(service, added, state, leases, now) }
    : chooseLoadBalancer(service, state, leases, now, isNew);
  if (choice.ownership !== 'foreign') return choice;
  const where = { pools: poolsReachedBy(service, state), isOnSomeNodes: isOnSomeNodes(service, state) };
  const decision = choice.forServiceLb ?? choice.adoptionRefused ?? UNDECIDED;
  return { ownership: 'foreign', opening: { decision, ...where, warnings: ignoredAnnotation(request) } };
}

function ignoredAnnotation({ service, old }: { service: Service; old?: Service }): Problem[] {
  const key = newWishIn(
    service,
    old,
    annotationsWhere(({ writer, forAnyService }) => writer === 'user' && !forAnyService),
  );
  // It asks not to be moved, and is not.
  if (!key || key === ON_CONFLICT) return [];
  return [{ code: 'left-to-servicelb', key, isTooLate: old !== undefined && beyondServiceLb().includes(key) }];
}

/** The annotations that ask for something which ServiceLB can't do. */
function beyondServiceLb(): string[] {
  return annotationsWhere(({ needsLease }) => needsLease);
}

/**
 * For a new or pending Service beside ServiceLB. ServiceLB gets it only if it can do all that the Service asks, and the
 * allocator would give the Service exactly its own numbers. So 22 is moved, since it is reserved, and a Service that
 * had 20000 gets that again although its own 7000 is free. No port answers for one that `isNew` as a LoadBalancer,
 * although the ledger may still have those from before its type changed.
 */
export function chooseLoadBalancer(
  service: Service,
  state: ClusterState,
  leases: LeaseView,
  now: number,
  isNew = false,
): Choice {
  const placed = onItsNodes(service, state);
  const there = decide(service, placed, leases, now);
  if (there.refusal?.code === 'no-pool' && !takesLeasedPort(service, state, leases))
    return { ownership: 'foreign', forServiceLb: withOwnNumbers(portsOf(service)) };

  const asHostPorts = decideHostPorts(service, portsOf(service), state, leases, now);
  // A deleted namesake's lease may end at any moment. It must end first, so that the port can be reserved.
  const ofNamesake = isNew ? leases.of(keyOf(service)).filter((lease) => lease.state === 'foreign') : [];
  const preconditions = {
    ...there.preconditions,
    blockers: [...there.preconditions.blockers, ...asHostPorts.preconditions.blockers, ...ofNamesake],
    unread: [...there.preconditions.unread, ...asHostPorts.preconditions.unread],
  };
  const areFree = !asHostPorts.refusal && !(isNew && isForwardedForNamesake(service, leases));
  const couldServe = !asksBeyondServiceLb(service);
  if (couldServe && isOnOwnNumbers(there) && areFree)
    return { ownership: 'foreign', forServiceLb: { ...asHostPorts, pool: there.pool, preconditions } };

  const decision = placed === state ? there : decide(service, state, leases, now);
  const adoptionRefused = couldServe && !isNew && refusalOfAddedPorts(service, decision, state, leases, now);
  if (adoptionRefused) return { ownership: 'foreign', adoptionRefused };
  const blockers = [...decision.preconditions.blockers, ...preconditions.blockers];
  const unread = [...decision.preconditions.unread, ...preconditions.unread];
  return {
    ownership: 'ours',
    decision: { ...decision, preconditions: { ...decision.preconditions, blockers, unread } },
  };
}

/** Whether ServiceLB may open these ports of the Service, as far as every pool on its nodes is concerned. */
function decideHostPorts(
  service: Service,
  ports: Port[],
  state: ClusterState,
  leases: LeaseView,
  now: number,
): Decision {
  const decision = withOwnNumbers(ports);
  const placed = onItsNodes(service, state);
  // A pool's `ownPorts` says which numbers portlease gives out there, and bars nobody else from one.
  const pools = poolsReachedBy(service, state).map((pool) =>
    availabilityFor(service, { ...pool, ownPorts: true }, placed, leases, now),
  );
  const conflictOn = (grant: Grant): Conflict | undefined => {
    const port = { port: grant.port, protocol: grant.protocol };
    const inPool = pools.map((availability) => availability.conflict(grant)).find(Boolean);
    // The allocator lets a Service share a port with its own pod, which ServiceLB's pod can't.
    const user = podInTheWay(service, port, state);
    return inPool ?? (user && { port, obstacle: { code: 'used-on-node', user } });
  };
  const conflict = decision.grants.map(conflictOn).find(Boolean);
  const unread = pools.flatMap(({ context }) => [...(context.siblings?.unread ?? [])]);
  const lease = conflict && 'lease' in conflict.obstacle ? conflict.obstacle.lease : undefined;
  const blockers = lease && isVerifiable(lease, now) ? [lease] : [];
  return {
    ...decision,
    refusal: conflict && { code: 'other-lb-moves-no-port', loadBalancer: 'ServiceLB', conflict },
    preconditions: { ...decision.preconditions, blockers, unread },
  };
}

export function waitsOnlyForOldPods(service: Service, state: ClusterState, leases: LeaseView, now: number): boolean {
  const blocked = portsOf(service).filter((port) => isBlocked(service, port, state));
  if (blocked.length === 0 || takesLeasedPort(service, state, leases)) return false;
  return blocked.every((port) => awaitsOldPod(service, port, state, leases, now));
}

/** A Service that `lbpool` places on some of ServiceLB's nodes needs its ports to be free only there. */
function onItsNodes(service: Service, state: ClusterState): ClusterState {
  if (!isOnSomeNodes(service, state)) return state;
  const own = serviceLbNodes(state.network.nodes, service.metadata.labels);
  return { ...state, onlyNodes: new Set(own.map(({ name }) => name)) };
}

function withOwnNumbers(ports: Port[]): Decision {
  const grants = ports.map(({ port, protocol }) => ({ port, protocol, outside: port }));
  const placements = grants.map((grant) => ({ grant, moved: false, why: { code: 'own-number' } as const }));
  return { ...UNDECIDED, grants, placements };
}

function asksBeyondServiceLb(service: Service): boolean {
  return beyondServiceLb().some((key) => (annotationOf(service, key) ?? 'false').toLowerCase() !== 'false');
}

/**
 * A forwarded port can't be reserved for ServiceLB, so another Service could take it the moment that it is freed. And
 * while one is forwarded on another number, the reconciler would take the Service from ServiceLB.
 */
function isForwardedForNamesake(service: Service, leases: LeaseView): boolean {
  const asked = new Set(portsOf(service).map(portName));
  const isAsked = (lease: Lease): boolean => asked.has(portName(lease)) || asked.has(portName(grantIn(lease)));
  return leases.of(keyOf(service)).some((lease) => isForwarded(lease) && isAsked(lease));
}

/** One that replaces a Service on 20000 has its own number only until that one is gone. */
function isOnOwnNumbers({ refusal, grants, pendingPorts }: Decision): boolean {
  return !refusal && pendingPorts.inherits.length === 0 && grants.every(({ port, outside }) => port === outside);
}

/**
 * An edit that no webhook saw can add a taken port to a Service that ServiceLB serves. portlease takes that Service over
 * only if the ports that answered stay where they are, which 22 can't. Otherwise this says what is wrong with the edit.
 */
function refusalOfAddedPorts(
  service: Service,
  { grants }: Decision,
  state: ClusterState,
  leases: LeaseView,
  now: number,
): Decision | undefined {
  const noted = leases
    .of(keyOf(service))
    .filter((lease) => lease.state === 'foreign' && lease.uid === service.metadata.uid);
  const notedPorts = new Set(noted.map(portName));
  const answered = (port: Port): boolean => notedPorts.has(portName(port)) && !isBlocked(service, port, state);
  const unmoved = new Set(grants.filter(({ port, outside }) => port === outside).map(portName));
  if (portsOf(service).every((port) => !answered(port) || unmoved.has(portName(port)))) return undefined;
  const added = portsOf(service).filter((port) => !answered(port));
  return decideHostPorts(service, added, state, leases, now);
}
