import { splitKey } from '../kube/service.js';
import type { Claim, RequestedPort } from '../model/claim.js';
import type { Lease } from '../model/lease.js';
import { grantIn, isLeased, isVerifiable } from '../model/lease.js';
import type { Pool } from '../model/pool.js';
import { groupsIn, isKeptFor, ownNumber } from '../model/pool.js';
import type { PortUser } from '../model/port-user.js';
import type { Grant, Port, Protocol } from '../model/ports.js';
import { groupsOf, inSpans, isPortNumber, outsideName, outsideOf, portName } from '../model/ports.js';
import type { Conflict, Refusal } from '../model/refusal.js';
import { isBrieflyHeld } from '../model/refusal.js';
import { addTo } from '../util/lists.js';
import type { Availability } from './availability.js';
import type { Choice, Unmet } from './choice.js';
import { overNamespaceLimit } from './namespace-limit.js';
import { RangeSearch } from './range-search.js';
import { otherProtocol } from './siblings.js';

/** An app with more consecutive ports than this announces their numbers itself, as TURN, SIP and FTP servers do. */
const LONGEST_MOVABLE_RUN = 10;

/** Outside ports for the whole claim, or a refusal. The rules are in docs/configuration.md. */
export function choosePorts(availability: Availability): Choice {
  const choice = new Chooser(availability).choose();
  if (choice.kind === 'refused' && choice.awaited) {
    // One that would still be refused after the holds takes no turn from others.
    const { kind, blockers } = new Chooser(availability, true).choose();
    if (kind === 'refused') return { ...choice, blockers: [...choice.blockers, ...blockers], awaited: undefined };
  }
  return (choice.kind === 'granted' && overNamespaceLimit(choice.grants, availability)) || choice;
}

class Chooser {
  private readonly claim: Claim;
  private readonly pool: Pool;
  private readonly chosen = new Map<string, Grant>();
  private readonly used = new Set<string>();
  private readonly blockers: Lease[] = [];
  private readonly unmet: Unmet[] = [];
  private awaited?: Grant[];
  /** The ports of the claim's ranges, by `portName`, and those of them that must move as a block. */
  private readonly inRanges: Set<string>;
  private readonly movingRanges: Port[][] = [];
  /** What uses ports of the range without a lease, with the number of such ports. */
  private readonly rangeUsers = new Map<PortUser, number>();

  constructor(
    private readonly availability: Availability,
    private readonly ignoresBriefHolds = false,
  ) {
    this.claim = availability.claim;
    this.pool = availability.pool;
    this.inRanges = new Set(this.claim.requested.filter(({ inRange }) => inRange).map(portName));
  }

  choose(): Choice {
    const kept = this.availability.kept();
    const has = new Map(kept.map((grant) => [portName(grant), grant.outside]));
    let refusal = this.placeFixed(has, 'pin-unavailable', ({ pin }) => pin);
    if (!refusal) this.placePreferred(has);
    refusal ??= this.placeFixed(has, 'stays-put', ({ staysPut, port }) => (staysPut ? port : undefined));
    refusal ??= this.placeRanges(kept);
    refusal ??= this.placeOthers(kept.filter((grant) => !this.inRanges.has(portName(grant))));
    const { blockers, unmet } = this;
    if (refusal)
      return { kind: 'refused', refusal, blockers, unmet, awaited: this.awaited && [...this.due(), ...this.awaited] };
    const grants = this.claim.requested.flatMap((port) => this.chosen.get(portName(port)) ?? []);
    return { kind: 'granted', grants, blockers, unmet };
  }

  /** The ports for which its turn has come. It keeps that turn while it waits for the rest. */
  private due(): Grant[] {
    const waiter = this.availability.context.waiters?.of(this.claim.holder);
    return (waiter?.grants ?? []).filter(
      (grant) =>
        this.chosen.get(portName(grant))?.outside === grant.outside &&
        !this.availability.leaseOn(grant.outside, grant.protocol),
    );
  }

  /** Places the ports that must have one certain outside port. */
  private placeFixed(
    has: Map<string, number>,
    code: 'pin-unavailable' | 'stays-put',
    outsideFor: (port: RequestedPort) => number | undefined,
  ): Refusal | undefined {
    for (const port of this.claim.requested) {
      const outside = outsideFor(port);
      if (outside === undefined || this.chosen.has(portName(port))) continue;
      const conflict = this.keepOrTake([grantOf(port, outside)], has);
      if (conflict && isBrieflyHeld(conflict)) this.awaited = [grantOf(port, outside)];
      if (conflict) return { code, conflict };
    }
    return undefined;
  }

  private placePreferred(has: Map<string, number>): void {
    for (const group of groupsOf(this.claim.requested.filter(({ prefer }) => prefer !== undefined))) {
      const grants = group.map((port) => grantOf(port, port.prefer ?? port.port));
      const conflict = this.keepOrTake(grants, has);
      if (conflict) this.unmet.push({ grants, conflict });
    }
  }

  /** A range keeps its numbers. Under `same-port` it stays where it was, or moves as one block. */
  private placeRanges(kept: Grant[]): Refusal | undefined {
    const open = this.claim.requested.filter((port) => port.inRange && !this.chosen.has(portName(port)));
    if (open.length === 0) return undefined;
    const has = new Map(kept.map((grant) => [portName(grant), grant.outside]));
    const earlier = [kept, this.claim.annotated, this.availability.remembered()].map(
      (grants) => new Map(grants.map((grant) => [portName(grant), grant.outside - grant.port])),
    );
    for (const ports of [true, false].flatMap((moves) =>
      groupsOf(open.filter(({ samePort }) => !!samePort === moves)),
    )) {
      const shifted = (shift: number): Grant[] => ports.map((port) => grantOf(port, port.port + shift));
      const isAllowed = (grant: Grant): boolean =>
        has.get(portName(grant)) === grant.outside ||
        (isPortNumber(grant.outside) && this.availability.couldGrant(grant));
      const shifts = ports[0]?.samePort
        ? earlier.flatMap(
            (known) => ports.map((port) => known.get(portName(port))).find((shift) => shift !== undefined) ?? [],
          )
        : [];
      if (shifts.map(shifted).some((grants) => grants.every(isAllowed) && !this.keepOrTake(grants, has))) continue;
      const conflict = this.keepOrTake(shifted(0), has);
      if (!conflict) continue;
      const refusal = this.waitForHold(ports, shifted(0), conflict) ?? this.refusalToMove(ports, conflict);
      if (refusal) return refusal;
      this.movingRanges.push(ports);
    }
    return undefined;
  }

  /** Like `tryToTake`, but a port that the claim has already is not checked against the rules for new leases. */
  private keepOrTake(grants: Grant[], has: Map<string, number>): Conflict | undefined {
    const isKept = (grant: Grant): boolean =>
      has.get(portName(grant)) === grant.outside && !this.used.has(outsideName(grant));
    const conflict = this.tryToTake(grants.filter((grant) => !isKept(grant)));
    if (!conflict) this.take(grants);
    return conflict;
  }

  /** Moves waiting ports to spare ones if Services wait for each other's ports. With no room, they stay. */
  private makeRoom(kept: Grant[]): void {
    const { leases, context } = this.availability;
    const held = new Map(this.unmet.length > 0 ? kept.map((grant) => [portName(grant), grant]) : []);
    const isInRing = (wanted: Grant): boolean => {
      const grant = held.get(portName(wanted));
      const lease = grant && this.availability.leaseOn(grant.outside, grant.protocol);
      return lease !== undefined && context.waiters?.mustMakeRoom(lease, leases) === true;
    };
    for (const { grants } of this.unmet) {
      const [first] = grants;
      const preferring = grants.map((grant) => ({ ...grant, prefer: grant.outside }));
      const mayMove =
        first && !this.chosen.has(portName(first)) && !this.inRanges.has(portName(first)) && this.mayMove(preferring);
      if (mayMove && grants.some(isInRing) && !this.keepSpares(grants, held)) this.placeInRange([grants]);
    }
  }

  /** Takes the spare ports that an earlier attempt leased, and that the status does not show yet. */
  private keepSpares(group: Grant[], kept: Map<string, Grant>): boolean {
    const { availability, claim, pool } = this;
    const spares = new Map(
      availability.leases
        .of(claim.holder)
        .filter(
          (lease) =>
            lease.pool === pool.name && lease.state !== 'releasing' && isLeased(lease, availability.context.now),
        )
        .map(grantIn)
        .filter((grant) => grant.outside !== kept.get(portName(grant))?.outside)
        .map((grant) => [portName(grant), grant]),
    );
    const grants = group.flatMap((port) => spares.get(portName(port)) ?? []);
    return grants.length === group.length && !this.tryToTake(grants);
  }

  private placeOthers(kept: Grant[]): Refusal | undefined {
    this.makeRoom(kept);
    const open = kept.filter((grant) => !this.chosen.has(portName(grant)) && !this.used.has(outsideName(grant)));
    // The ledger may have a port's own number for it, reserved or remembered, from before its other protocol moved.
    const isOwn = (grant: Grant): boolean => grant.outside === ownNumber(this.pool, grant.port);
    const staysWithTwin = (grant: Grant): boolean => !isOwn(grant) || !this.hasMovedTwin(grant);
    const isOwnReserved = (grant: Grant): boolean =>
      isOwn(grant) && this.availability.leaseOn(grant.outside, grant.protocol)?.state === 'reserved';
    this.take(open.filter((grant) => !isOwnReserved(grant)));
    this.take(open.filter(isOwnReserved).filter(staysWithTwin));
    const waiting =
      this.placeAsBefore(this.claim.inStatus) ??
      this.placeAsBefore(this.claim.annotated) ??
      this.placeAsBefore(this.availability.remembered().filter(staysWithTwin));
    if (waiting) return waiting;

    // All own numbers are settled first, so that a moved port can't land on the number of another of its ports.
    const moving: Port[][] = [];
    for (const { ports, shift } of this.unplacedWithShifts()) {
      if (shift !== undefined && this.takeShifted(ports, shift)) continue;
      // On its own number, a port whose other protocol has moved would make that number lead to two apps.
      if (ports.some((port) => this.hasMovedTwin(port)) && this.mayMove(ports)) {
        moving.push(ports);
        continue;
      }
      if (this.mayMove(ports) && this.followSibling(ports)) continue;
      const own = ports.map((port) => grantOf(port, ownNumber(this.pool, port.port)));
      const conflict = this.tryToTake(own);
      if (!conflict) continue;
      const refusal = this.waitForHold(ports, own, conflict) ?? this.refusalToMove(ports, conflict);
      if (refusal) return refusal;
      moving.push(ports);
    }
    return this.placeInRange([...this.movingRanges, ...moving.filter((group) => !this.followSibling(group))]);
  }

  /** The groups of unplaced ports, each with the distance by which the placed ports of its group have moved. */
  private unplacedWithShifts(): { ports: RequestedPort[]; shift?: number }[] {
    const { claim, chosen, pool } = this;

    // A pinned or preferred port has left its group, and takes no other with it.
    const members = claim.requested.filter((port) => !port.inRange && !this.isPlacedByHand(port));
    return groupsIn(pool, members).flatMap((group) => {
      const placed = group.flatMap((port) => chosen.get(portName(port)) ?? []);
      const [shift, other] = new Set(placed.map(({ port, outside }) => outside - port));
      const unplaced = group.filter((port) => !chosen.has(portName(port)));
      return groupsIn(pool, unplaced).map((ports) => ({
        ports,
        shift: (other === undefined && shift) || undefined,
      }));
    });
  }

  private isPlacedByHand(port: RequestedPort): boolean {
    const outside = this.chosen.get(portName(port))?.outside;
    return outside !== undefined && outside === (port.pin ?? port.prefer);
  }

  private hasMovedTwin({ port, protocol }: Port): boolean {
    const name = portName({ port, protocol: otherProtocol(protocol) ?? protocol });
    const twin = this.chosen.get(name);
    if (!twin || twin.outside === ownNumber(this.pool, port)) return false;
    return this.claim.requested.some((each) => portName(each) === name && !this.isPlacedByHand(each));
  }

  private takeShifted(ports: RequestedPort[], shift: number): boolean {
    const grants = ports.map((port) => grantOf(port, port.port + shift));
    return grants.every((grant) => isPortNumber(grant.outside) && this.mayHaveAgain(grant)) && !this.tryToTake(grants);
  }

  /** A port that moves never moves back, so a hold that is about to end is waited out. */
  private waitForHold(ports: RequestedPort[], own: Grant[], conflict: Conflict): Refusal | undefined {
    if (!isBrieflyHeld(conflict) || ports.some(({ prefer }) => prefer !== undefined)) return undefined;
    const conflicts = own.flatMap((grant) => this.conflict(grant) ?? []);
    if (!conflicts.every(isBrieflyHeld)) return undefined;
    this.awaited = own;
    return { code: 'waits-for-hold', conflict };
  }

  private mayMove(ports: RequestedPort[]): boolean {
    const [first] = ports;
    return first !== undefined && !this.refusalToMove(ports, usedByOwnPort(grantOf(first, first.port)));
  }

  /** Gives ports the outside numbers that they had, where those are free. Those that were side by side go together. */
  private placeAsBefore(previous: Grant[]): Refusal | undefined {
    const had = new Map(previous.map((grant) => [portName(grant), grant.outside]));
    const byShift = new Map<number, Grant[]>();
    for (const port of had.size > 0 ? this.claim.requested : []) {
      const outside = port.inRange || this.chosen.has(portName(port)) ? undefined : had.get(portName(port));
      if (outside !== undefined) addTo(byShift, outside - port.port, grantOf(port, outside));
    }
    for (const grants of [...byShift.values()].flatMap((each) => groupsIn(this.pool, each))) {
      const conflict = grants.every((grant) => this.mayHaveAgain(grant)) ? this.tryToTake(grants) : undefined;
      const waiting = conflict?.obstacle.code === 'requested' && this.waitForHold(grants, grants, conflict);
      if (waiting) return waiting;
    }
    return undefined;
  }

  private mayHaveAgain(grant: Grant): boolean {
    if (grant.outside === ownNumber(this.pool, grant.port)) return true;
    if (inSpans(this.pool.neverMove, grant.port)) return false;
    // If the claim holds it, then it does so for a port that was removed, and the lease is about to be released.
    const lease = this.availability.leaseOn(grant.outside, grant.protocol);
    return lease?.holder !== this.claim.holder && this.availability.couldGrant(grant);
  }

  private refusalToMove(group: RequestedPort[], conflict: Conflict): Refusal | undefined {
    const { pool } = this;
    if (group.some(({ inRange, samePort }) => inRange && !samePort))
      return { code: 'range-unavailable', conflict, ports: group };
    if (!pool.capabilities.movesPorts) return { code: 'data-plane-moves-no-port', conflict, pool };
    if (group.some(({ port }) => inSpans(pool.neverMove, port))) return { code: 'never-move', conflict };
    if (pool.onConflict === 'refuse') return { code: 'pool-moves-no-port', conflict, pool };
    const uncovered = new Set(group.flatMap(({ port, prefer, samePort }) => (prefer || samePort ? [] : port)));
    return uncovered.size > LONGEST_MOVABLE_RUN ? { code: 'long-run', conflict, ports: group } : undefined;
  }

  /** Takes the numbers that the same app's Service for the other protocol has moved to, if they are free. */
  private followSibling(group: Port[]): boolean {
    const { availability } = this;
    for (const anchor of group) {
      const outside = availability.context.siblings?.outsidePort(anchor);
      if (outside === undefined) continue;
      const grants = group.map((port) => grantOf(port, outside + port.port - anchor.port));
      if (!grants.every((grant) => inSpans(this.pool.range, grant.outside) && !this.conflict(grant))) return false;
      this.take(grants);
      return true;
    }
    return false;
  }

  /** The group, with each number's other protocol if that is held too. A sibling that comes later can then follow. */
  private withRoomForSibling(group: Port[]): Port[] {
    const own = new Set(group.map(portName));
    return group.flatMap((port) => {
      const protocol = otherProtocol(port.protocol);
      const twin = protocol && { port: port.port, protocol };
      return twin && !own.has(portName(twin)) && this.availability.leaseOn(twin.port, twin.protocol)
        ? [port, twin]
        : [port];
    });
  }

  /**
   * The lowest free ports, largest group first, and those that are kept for its namespace before the pool's range.
   * Ports that are remembered for other Services are the last resort.
   */
  private placeInRange(groups: Port[][]): Refusal | undefined {
    if (groups.length === 0) return undefined;
    const { availability, pool } = this;
    const isFree = (port: number, protocol: Protocol): boolean => {
      if (availability.leaseOn(port, protocol)) return false;
      // No Service port is 0, so none of the exceptions for a port's own number applies.
      const obstacle = this.conflict({ port: 0, protocol, outside: port })?.obstacle;
      if (obstacle?.code === 'used-on-node')
        this.rangeUsers.set(obstacle.user, (this.rangeUsers.get(obstacle.user) ?? 0) + 1);
      return !obstacle;
    };
    const isUnwanted = (port: number, protocol: Protocol): boolean =>
      !availability.isRemembered(availability.lastLeaseOn({ port, protocol })) && isFree(port, protocol);
    const nextUnleased = availability.nextFree.bind(availability);
    const ofNamespace = pool.namespaceRanges.get(splitKey(this.claim.holder).namespace);
    const searches = [...(ofNamespace ? [ofNamespace] : []), pool.range].flatMap((range) =>
      [isUnwanted, isFree].map((test) => ({
        search: new RangeSearch(range, test, nextUnleased),
        isLastResort: test === isFree,
      })),
    );

    for (const group of groups.sort((a, b) => b.length - a.length)) {
      let found: number | undefined;
      for (const { search, isLastResort } of searches)
        found ??= (isLastResort ? undefined : search.find(this.withRoomForSibling(group))) ?? search.find(group);
      const base = found;
      if (base === undefined) return this.waitForRoom(group) ?? this.poolFull(group);
      const grants = group.map((port) => grantOf(port, base + port.port - (group[0]?.port ?? 0)));
      this.take(grants);
      for (const grant of groups.length > 1 ? grants : [])
        for (const { search } of searches) search.markTaken(outsideOf(grant));
    }
    return undefined;
  }

  /** If the group will fit once a brief hold has ended, it waits for that. */
  private waitForRoom(group: Port[]): Refusal | undefined {
    const { availability, pool } = this;
    const conflictOn = (outside: number, protocol: Protocol): Conflict | undefined =>
      this.conflict({ port: 0, protocol, outside });
    const isSoonFree = (port: number, protocol: Protocol): boolean => {
      const lease = availability.leaseOn(port, protocol);
      if (lease && (lease.state !== 'reserved' || lease.holder === this.claim.holder)) return false;
      const conflict = conflictOn(port, protocol);
      return !conflict || isBrieflyHeld(conflict);
    };
    const base = new RangeSearch(pool.range, isSoonFree, (port) => port).find(group);
    if (base === undefined) return undefined;
    const first = group[0]?.port ?? 0;
    const conflict = group.map(({ port, protocol }) => conflictOn(base + port - first, protocol)).find(Boolean);
    if (conflict?.obstacle.code === 'requested') this.addBlocker(conflict.obstacle.lease);
    return conflict && { code: 'waits-for-hold', conflict };
  }

  private poolFull(ports: Port[]): Refusal {
    const { pool } = this;
    for (const lease of this.availability.leases.all()) {
      const couldHelp = inSpans(pool.range, lease.port) || isKeptFor(pool, lease.port, this.claim.holder);
      if (lease.pool === pool.name && couldHelp) this.addBlocker(lease);
    }
    const users = [...this.rangeUsers].sort((a, b) => b[1] - a[1]).map(([user]) => user);
    return { code: 'pool-full', pool, ports, users };
  }

  /** Takes all of these grants, or takes none and returns the first conflict. */
  private tryToTake(grants: Grant[]): Conflict | undefined {
    const seen = new Set<string>();
    for (const grant of grants) {
      const conflict = seen.has(outsideName(grant)) ? usedByOwnPort(grant) : this.conflict(grant);
      if (conflict && 'lease' in conflict.obstacle) this.addBlocker(conflict.obstacle.lease);
      if (conflict) return conflict;
      seen.add(outsideName(grant));
    }
    this.take(grants);
    return undefined;
  }

  private conflict(grant: Grant): Conflict | undefined {
    const conflict = this.used.has(outsideName(grant)) ? usedByOwnPort(grant) : this.availability.conflict(grant);
    return conflict && this.ignoresBriefHolds && isBrieflyHeld(conflict) ? undefined : conflict;
  }

  private addBlocker(lease: Lease): void {
    if (lease.holder !== this.claim.holder && isVerifiable(lease, this.availability.context.now))
      this.blockers.push(lease);
  }

  private take(grants: Grant[]): void {
    for (const grant of grants) {
      this.chosen.set(portName(grant), grant);
      this.used.add(outsideName(grant));
    }
  }
}

function grantOf({ port, protocol }: Port, outside: number): Grant {
  return { port, protocol, outside };
}

function usedByOwnPort(grant: Grant): Conflict {
  return { port: outsideOf(grant), obstacle: { code: 'used-by-own-port' } };
}
