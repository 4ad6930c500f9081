import type { Availability } from './availability.js';
import type { Claim } from './claim.js';
import { groupsOf } from './claim.js';
import type { Lease } from './lease.js';
import { isVerifiable } from './lease.js';
import type { Pool } from './pool.js';
import { ownNumber } from './pool.js';
import type { Grant, Port, Protocol } from './ports.js';
import { inSpans, outsideName, outsideOf, portName } from './ports.js';
import { RangeSearch } from './range-search.js';
import type { Conflict, Refusal } from './refusal.js';
import { otherProtocol } from './siblings.js';

/** `blockers` are others' leases that changed the outcome. Their holders must be seen to exist before it is acted on. */
export type Choice =
  { kind: 'granted'; grants: Grant[]; blockers: Lease[] } | { kind: 'refused'; refusal: Refusal; blockers: Lease[] };

/** Outside ports for the whole claim, or a refusal. The rules are in docs/configuration.md. */
export function choosePorts(availability: Availability): Choice {
  return new Chooser(availability).choose();
}

class Chooser {
  private readonly claim: Claim;
  private readonly pool: Pool;
  private readonly chosen = new Map<string, Grant>();
  private readonly used = new Set<string>();
  private readonly blockers: Lease[] = [];

  constructor(private readonly availability: Availability) {
    this.claim = availability.claim;
    this.pool = availability.pool;
  }

  choose(): Choice {
    const kept = this.availability.kept();
    const refusal = this.placePins(kept) ?? this.placeUnpinned(kept);
    const { blockers } = this;
    if (refusal) return { kind: 'refused', refusal, blockers };
    const grants = this.claim.requested.flatMap((port) => this.chosen.get(portName(port)) ?? []);
    return { kind: 'granted', grants, blockers };
  }

  private placePins(kept: Grant[]): Refusal | undefined {
    const has = new Map(kept.map((grant) => [portName(grant), grant.outside]));
    for (const port of this.claim.requested) {
      if (port.pin === undefined) continue;
      const grant = grantOf(port, port.pin);
      if (has.get(portName(port)) === port.pin) this.take([grant]);
      else {
        const conflict = this.tryToTake([grant]);
        if (conflict) return { code: 'pin-unavailable', conflict };
      }
    }
    return undefined;
  }

  private placeUnpinned(kept: Grant[]): Refusal | undefined {
    this.take(kept.filter((grant) => !this.chosen.has(portName(grant)) && !this.used.has(outsideName(grant))));
    this.placeAsBefore(this.claim.inStatus);
    this.placeAsBefore(this.claim.annotated);
    this.placeAsBefore(this.remembered());

    // All own numbers are settled first, so that a moved port can't land on the number of another of its ports.
    const moving: Port[][] = [];
    for (const group of this.unplacedGroups()) {
      const conflict = this.tryToTake(group.map((port) => grantOf(port, ownNumber(this.pool, port.port))));
      if (!conflict) continue;
      const refusal = this.refusalToMove(group, conflict);
      if (refusal) return refusal;
      moving.push(group);
    }
    return this.placeInRange(moving.filter((group) => !this.followSibling(group)));
  }

  private remembered(): Grant[] {
    return this.availability.leases
      .of(this.claim.holder)
      .filter((lease) => lease.pool === this.pool.name && this.availability.isRemembered(lease))
      .sort((a, b) => a.since - b.since)
      .map((lease) => ({ port: lease.servicePort, protocol: lease.protocol, outside: lease.port }));
  }

  /** Gives ports the outside numbers that they had before, where those are free. */
  private placeAsBefore(previous: Grant[]): void {
    const byPort = new Map(previous.map((grant) => [portName(grant), grant]));
    for (const group of byPort.size > 0 ? this.unplacedGroups() : []) {
      const grants = group.flatMap((port) => byPort.get(portName(port)) ?? []);
      if (grants.every((grant) => this.mayHaveAgain(grant))) this.tryToTake(grants);
    }
  }

  private mayHaveAgain(grant: Grant): boolean {
    if (grant.outside === ownNumber(this.pool, grant.port)) return true;
    if (inSpans(this.pool.neverMove, grant.port)) return false;
    // If the claim holds it, then it does so for a port that was removed, and the lease is about to be released.
    const lease = this.availability.leaseOn(grant.outside, grant.protocol);
    return lease?.holder !== this.claim.holder && this.availability.couldGrant(grant);
  }

  private refusalToMove(group: Port[], conflict: Conflict): Refusal | undefined {
    const { pool } = this;
    if (!pool.capabilities.movesPorts) return { code: 'data-plane-moves-no-port', conflict, pool };
    if (group.some(({ port }) => inSpans(pool.neverMove, port))) return { code: 'never-move', conflict };
    if (pool.onConflict === 'refuse') return { code: 'pool-moves-no-port', conflict, pool };
    return undefined;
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

  /** The lowest free ports, largest group first. Ports that are remembered for other Services are the last resort. */
  private placeInRange(groups: Port[][]): Refusal | undefined {
    const { availability, pool } = this;
    const isFree = (port: number, protocol: Protocol): boolean =>
      // No Service port is 0, so none of the exceptions for a port's own number applies.
      !availability.leaseOn(port, protocol) && !this.conflict({ port: 0, protocol, outside: port });
    const isUnwanted = (port: number, protocol: Protocol): boolean =>
      !availability.isRemembered(availability.leases.at(pool.name, port, protocol)) && isFree(port, protocol);
    const nextUnleased = availability.nextFree.bind(availability);
    const preferred = new RangeSearch(pool.range, isUnwanted, nextUnleased);
    const lastResort = new RangeSearch(pool.range, isFree, nextUnleased);

    for (const group of groups.sort((a, b) => b.length - a.length)) {
      const base = preferred.find(this.withRoomForSibling(group)) ?? preferred.find(group) ?? lastResort.find(group);
      if (base === undefined) return this.poolFull(group);
      const grants = group.map((port) => grantOf(port, base + port.port - (group[0]?.port ?? 0)));
      this.take(grants);
      for (const grant of groups.length > 1 ? grants : []) {
        preferred.markTaken(outsideOf(grant));
        lastResort.markTaken(outsideOf(grant));
      }
    }
    return undefined;
  }

  private poolFull(ports: Port[]): Refusal {
    const { pool } = this;
    for (const lease of this.availability.leases.all()) {
      if (lease.pool === pool.name && inSpans(pool.range, lease.port)) this.addBlocker(lease);
    }
    return { code: 'pool-full', pool, ports };
  }

  private unplacedGroups(): Port[][] {
    const unplaced = this.claim.requested.filter((port) => !this.chosen.has(portName(port)));
    return groupsOf(unplaced, (port) => inSpans(this.pool.neverMove, port));
  }

  /** Takes all of these grants, or takes none and returns the first conflict. */
  private tryToTake(grants: Grant[]): Conflict | undefined {
    const seen = new Set<string>();
    for (const grant of grants) {
      const conflict = seen.has(outsideName(grant)) ? usedByOwnPort(grant) : this.conflict(grant);
      if (conflict?.obstacle.code === 'held') this.addBlocker(conflict.obstacle.lease);
      if (conflict) return conflict;
      seen.add(outsideName(grant));
    }
    this.take(grants);
    return undefined;
  }

  private conflict(grant: Grant): Conflict | undefined {
    return this.used.has(outsideName(grant)) ? usedByOwnPort(grant) : this.availability.conflict(grant);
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
