import { splitKey } from '../../kube/service.js';
import { grantIn, isLeased } from '../../model/lease.js';
import type { Conflict } from '../../model/obstacle.js';
import { isBrieflyHeld } from '../../model/obstacle.js';
import { isKeptFor } from '../../model/pool.js';
import type { PortUser } from '../../model/port-user.js';
import type { Grant, Port, Protocol } from '../../model/ports.js';
import { inSpans, outsideOf, portName } from '../../model/ports.js';
import type { Problem } from '../../model/problem.js';
import type { Availability } from '../availability.js';
import { type DraftChoice, grantOf } from '../draft-choice.js';
import { RangeSearch } from '../range-search.js';
import { otherProtocol } from '../siblings.js';

/**
 * What is left gets the lowest free ports: 20000 for the first Service that is moved, and 20001 for the next. The largest
 * group is placed first. Ports that are kept for the Service's namespace come before the pool's range, and ports that
 * are remembered for other Services are the last resort.
 */
export function lowestFreePorts(draft: DraftChoice, open: Port[][]): Problem | undefined {
  const groups = open.length > 0 ? keepSpares(draft, open) : [];
  if (groups.length === 0) return undefined;
  const { availability, claim, pool } = draft;
  /** What uses ports of the range without a lease, with the number of such ports. */
  const users = new Map<PortUser, number>();
  const isFree = (port: number, protocol: Protocol): boolean => {
    if (availability.leaseOn(port, protocol)) return false;
    const obstacle = conflictOn(draft, port, protocol)?.obstacle;
    if (obstacle?.code === 'used-on-node') users.set(obstacle.user, (users.get(obstacle.user) ?? 0) + 1);
    return !obstacle;
  };
  const isUnwanted = (port: number, protocol: Protocol): boolean =>
    !availability.isRemembered(availability.lastLeaseOn({ port, protocol })) && isFree(port, protocol);
  const nextUnleased = availability.nextFree.bind(availability);
  const ofNamespace = pool.namespaceRanges.get(splitKey(claim.holder).namespace);
  const searches = [...(ofNamespace ? [ofNamespace] : []), pool.range].flatMap((range) =>
    [isUnwanted, isFree].map((test) => ({
      search: new RangeSearch(range, test, nextUnleased),
      isLastResort: test === isFree,
    })),
  );
  for (const group of groups.sort((a, b) => b.length - a.length)) {
    const base = firstFit(searches, group, availability);
    if (base === undefined) return waitForRoom(draft, group) ?? poolFull(draft, group, users);
    const grants = group.map((port) => grantOf(port, base + port.port - (group[0]?.port ?? 0)));
    draft.take(grants);
    if (groups.length > 1) markTaken(searches, grants);
  }
  return undefined;
}

/**
 * Takes the spare ports that an earlier attempt leased and the status does not show yet, and returns the other groups.
 * If 80 must make way for the Service's own pin `81=80`, each attempt would otherwise lease another port for it.
 */
function keepSpares(draft: DraftChoice, groups: Port[][]): Port[][] {
  const { availability, claim, pool } = draft;
  const own = availability.leases
    .of(claim.holder)
    .filter((lease) => lease.pool === pool.name && isLeased(lease, availability.context.now));
  // In the map a bound lease outranks a reserved one.
  const leased = ['reserved', 'bound']
    .flatMap((state) => own.filter((lease) => lease.state === state).map(grantIn))
    .filter((grant) => !draft.isKept(grant));
  const spares = new Map(leased.map((grant) => [portName(grant), grant]));
  return groups.filter((group) => {
    const grants = group.flatMap((port) => spares.get(portName(port)) ?? []);
    const isBlock =
      grants.length === group.length && new Set(grants.map(({ port, outside }) => outside - port)).size === 1;
    return !isBlock || draft.tryToTake(grants) !== undefined;
  });
}

interface Search {
  search: RangeSearch;
  /** Whether it gives ports that are remembered for other Services. */
  isLastResort: boolean;
}

/** The outside number for the group's first port, from the first search that has room for all of it. */
function firstFit(searches: Search[], group: Port[], availability: Availability): number | undefined {
  for (const { search, isLastResort } of searches) {
    const withRoom = isLastResort ? undefined : search.find(withRoomForSibling(availability, group));
    const base = withRoom ?? search.find(group);
    if (base !== undefined) return base;
  }
  return undefined;
}

function markTaken(searches: Search[], grants: Grant[]): void {
  for (const { search } of searches) for (const grant of grants) search.markTaken(outsideOf(grant));
}

/** No Service port is 0, so none of the exceptions for a port's own number applies. */
function conflictOn(draft: DraftChoice, outside: number, protocol: Protocol): Conflict | undefined {
  return draft.conflict({ port: 0, protocol, outside });
}

/** The group, with each number's other protocol if that is held too. A sibling that comes later can then follow. */
function withRoomForSibling(availability: Availability, group: Port[]): Port[] {
  const own = new Set(group.map(portName));
  return group.flatMap((port) => {
    const protocol = otherProtocol(port.protocol);
    const twin = protocol && { port: port.port, protocol };
    return twin && !own.has(portName(twin)) && availability.leaseOn(twin.port, twin.protocol) ? [port, twin] : [port];
  });
}

/** If the group will fit once a brief hold has ended, it waits for that. */
function waitForRoom(draft: DraftChoice, group: Port[]): Problem | undefined {
  const { availability, claim, pool } = draft;
  const isSoonFree = (port: number, protocol: Protocol): boolean => {
    const lease = availability.leaseOn(port, protocol);
    if (lease && (lease.state !== 'reserved' || lease.holder === claim.holder)) return false;
    const conflict = conflictOn(draft, port, protocol);
    return !conflict || isBrieflyHeld(conflict);
  };
  const base = new RangeSearch(pool.range, isSoonFree, (port) => port).find(group);
  if (base === undefined) return undefined;
  const first = group[0]?.port ?? 0;
  const conflict = group.map(({ port, protocol }) => conflictOn(draft, base + port - first, protocol)).find(Boolean);
  if (conflict?.obstacle.code === 'requested') draft.addBlocker(conflict.obstacle.lease);
  return conflict && { code: 'waits-for-hold', conflict };
}

function poolFull(draft: DraftChoice, ports: Port[], users: Map<PortUser, number>): Problem {
  const { availability, claim, pool } = draft;
  for (const lease of availability.leases.all()) {
    const couldHelp = inSpans(pool.range, lease.port) || isKeptFor(pool, lease.port, claim.holder);
    if (lease.pool === pool.name && couldHelp) draft.addBlocker(lease);
  }
  return { code: 'pool-full', pool, ports, users: [...users].sort((a, b) => b[1] - a[1]).map(([user]) => user) };
}
