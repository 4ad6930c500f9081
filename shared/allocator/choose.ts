import type { Availability } from './availability.js';
import type { Claim } from './claim.js';
import { groupsOf } from './claim.js';
import type { Lease } from './lease.js';
import type { Pool } from './pool.js';
import { ownNumber } from './pool.js';
import type { Grant, Port } from './ports.js';
import { inSpans, outsideName, outsideOf, portName } from './ports.js';
import type { Conflict, Refusal } from './refusal.js';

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
    for (const group of moving.sort((a, b) => b.length - a.length)) {
      if (!this.placeInRange(group, false) && !this.placeInRange(group, true)) return this.poolFull(group);
    }
    return undefined;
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

  private placeInRange(group: Port[], takeRemembered: boolean): boolean {
    const { availability, pool } = this;
    const { port: first = 0, protocol = 'TCP' } = group[0] ?? {};
    const nextFree = (port: number): number => availability.nextFree(port, protocol);
    const width = (group.at(-1)?.port ?? 0) - first;
    const isFree = (port: Port, outside: number): boolean =>
      !availability.leaseOn(outside, port.protocol) &&
      (takeRemembered || !availability.isRemembered(availability.leases.at(pool.name, outside, port.protocol))) &&
      !this.conflict(grantOf(port, outside));
    // Checked from the top down, so that the search can usually jump past a taken port and stay linear.
    const downward = group.toReversed();
    const uniform = new Set(group.map((port) => port.protocol)).size * (width + 1) === group.length;
    for (const { from, to } of pool.range) {
      for (let base = nextFree(from); base + width <= to; base = nextFree(base + 1)) {
        const blocked = downward.find((port) => !isFree(port, base + port.port - first));
        if (!blocked) {
          this.take(group.map((port) => grantOf(port, base + port.port - first)));
          return true;
        }
        if (uniform) base += blocked.port - first;
      }
    }
    return false;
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
    // A reservation's Service may not exist yet, so looking it up would prove nothing.
    const checkable = lease.state !== 'reserved' && lease.state !== 'remembered';
    if (checkable && lease.holder !== this.claim.holder) this.blockers.push(lease);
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
