import { PIN } from './annotations.js';
import { Availability, describeObstacle, type Obstacle } from './availability.js';
import { type AllocationContext, type Claim, groupsOf, type RequestedPort } from './claim.js';
import type { Lease, LeaseView } from './lease.js';
import { canRenumber, ownNumber, type Pool } from './pool.js';
import { formatSpans, type Grant, inSpans, outsideName, type Port, portName } from './ports.js';

/** `blockers` are the leases that the outcome rests on: their holders must be known to exist before it is acted on. */
export type Choice =
  { kind: 'granted'; grants: Grant[]; blockers: Lease[] } | { kind: 'refused'; message: string; blockers: Lease[] };

/** The whole claim's ports, or a refusal. The webhook, the sync and `plan` all decide here. */
export function choosePorts(claim: Claim, pool: Pool, leases: LeaseView, context: AllocationContext): Choice {
  return new Chooser(claim, pool, leases, new Availability(claim, pool, leases, context)).choose();
}

class Chooser {
  private readonly chosen = new Map<string, Grant>();
  private readonly used = new Set<string>();
  private readonly blockers: Lease[] = [];

  constructor(
    private readonly claim: Claim,
    private readonly pool: Pool,
    private readonly leases: LeaseView,
    private readonly availability: Availability,
  ) {}

  choose(): Choice {
    const kept = this.availability.kept();
    const refusal = this.placePins(kept) ?? this.placeTheRest(kept);
    const { blockers } = this;
    if (refusal) return { kind: 'refused', message: refusal, blockers };
    return {
      kind: 'granted',
      grants: this.claim.requested.flatMap((requested) => this.chosen.get(portName(requested)) ?? []),
      blockers,
    };
  }

  private placePins(kept: Grant[]): string | undefined {
    const has = new Map(kept.map((grant) => [portName(grant), grant.outside]));
    for (const requested of this.claim.requested) {
      if (requested.pin === undefined) continue;
      const grant = grantOf(requested, requested.pin);
      if (has.get(portName(requested)) === requested.pin) this.take([grant]);
      else {
        const problem = this.tryToTake([grant]);
        if (problem) return `the pinned port ${problem}: free it, or change ${PIN}`;
      }
    }
    return undefined;
  }

  private placeTheRest(kept: Grant[]): string | undefined {
    this.take(kept.filter((grant) => !this.chosen.has(portName(grant)) && !this.used.has(outsideName(grant))));
    this.placeWishes(this.claim.shown);
    this.placeWishes(this.claim.annotated);
    this.placeWishes(this.remembered());

    // Every own number is settled first, so that a moved port can't land on a sibling's.
    const moving: RequestedPort[][] = [];
    for (const group of this.openGroups()) {
      const problem = this.tryToTake(
        group.map((requested) => grantOf(requested, ownNumber(this.pool, requested.port))),
      );
      if (!problem) continue;
      const refusal = this.whyNotMove(group, problem);
      if (refusal) return refusal;
      moving.push(group);
    }
    for (const group of moving.sort((a, b) => b.length - a.length)) {
      if (!this.placeInRange(group, false) && !this.placeInRange(group, true)) return this.exhausted(group);
    }
    return undefined;
  }

  private remembered(): Grant[] {
    return this.leases
      .of(this.claim.holder)
      .filter((lease) => lease.pool === this.pool.name && this.availability.isRemembered(lease))
      .sort((a, b) => a.since - b.since)
      .map((lease) => ({ port: lease.servicePort, protocol: lease.protocol, outside: lease.port }));
  }

  private placeWishes(annotated: Grant[]): void {
    const wished = new Map(annotated.map((wish) => [portName(wish), wish]));
    for (const group of wished.size > 0 ? this.openGroups() : []) {
      const grants = group.flatMap((requested) => wished.get(portName(requested)) ?? []);
      if (grants.every((grant) => this.mayWishFor(grant))) this.tryToTake(grants);
    }
  }

  private mayWishFor(grant: Grant): boolean {
    if (grant.outside === ownNumber(this.pool, grant.port)) return true;
    if (inSpans(this.pool.neverMove, grant.port)) return false;
    // A port that it holds for another of its ports is on its way out, and is no wish of this one.
    const lease = this.availability.leaseOn(grant.outside, grant.protocol);
    return lease?.holder !== this.claim.holder && this.availability.couldGive(grant, grant.outside);
  }

  private whyNotMove(group: RequestedPort[], problem: string): string | undefined {
    if (!canRenumber(this.pool)) return `${problem}, and status-only can't move a port: free it, or change the port`;
    const remedy = `free it, or pin one with ${PIN}`;
    if (group.some((requested) => inSpans(this.pool.neverMove, requested.port))) {
      return `${problem} and is useless on another port: ${remedy}`;
    }
    if (this.pool.onConflict === 'refuse') return `${problem}, and pool ${this.pool.name} moves no port: ${remedy}`;
    return undefined;
  }

  private placeInRange(group: RequestedPort[], takeRemembered: boolean): boolean {
    const { port: first = 0, protocol = 'TCP' } = group[0] ?? {};
    const nextFree = (port: number): number => this.availability.nextFree(port, protocol);
    const width = (group.at(-1)?.port ?? 0) - first;
    const isOpen = (requested: RequestedPort, outside: number): boolean =>
      !this.availability.leaseOn(outside, requested.protocol) &&
      (takeRemembered ||
        !this.availability.isRemembered(this.leases.at(this.pool.name, outside, requested.protocol))) &&
      !this.obstacle(grantOf(requested, outside));
    // From the top down, so that the search can usually jump past a taken port and stay linear.
    const downward = group.toReversed();
    const uniform = new Set(group.map((requested) => requested.protocol)).size * (width + 1) === group.length;
    for (const { from, to } of this.pool.range) {
      for (let base = nextFree(from); base + width <= to; base = nextFree(base + 1)) {
        const stuck = downward.find((requested) => !isOpen(requested, base + requested.port - first));
        if (!stuck) {
          this.take(group.map((requested) => grantOf(requested, base + requested.port - first)));
          return true;
        }
        if (uniform) base += stuck.port - first;
      }
    }
    return false;
  }

  private exhausted(group: RequestedPort[]): string {
    const { name, range } = this.pool;
    for (const lease of this.leases.all()) {
      if (lease.pool === name && inSpans(range, lease.port)) this.noteBlocker(lease);
    }
    const numbers = new Set(group.map((requested) => requested.port)).size;
    const need = numbers === 1 ? 'free port' : `${numbers} consecutive free ports`;
    const ports = `${group.slice(0, 4).map(portName).join(', ')}${group.length > 4 ? ', ...' : ''}`;
    return `pool ${name} has no ${need} in ${formatSpans(range)} for ${ports}: widen its range, or delete a Service`;
  }

  private openGroups(): RequestedPort[][] {
    const open = this.claim.requested.filter((requested) => !this.chosen.has(portName(requested)));
    return groupsOf(open, (port) => inSpans(this.pool.neverMove, port));
  }

  /** Takes all of these, or none and says what is in the way. */
  private tryToTake(grants: Grant[]): string | undefined {
    if (new Set(grants.map(outsideName)).size < grants.length) return 'is asked for twice';
    for (const grant of grants) {
      const obstacle = this.obstacle(grant);
      if (!obstacle) continue;
      if (typeof obstacle !== 'string') this.noteBlocker(obstacle);
      return `${outsideName(grant)} ${describeObstacle(obstacle)}`;
    }
    this.take(grants);
    return undefined;
  }

  private obstacle(grant: Grant): Obstacle | undefined {
    if (this.used.has(outsideName(grant))) return 'is used by another port of this Service';
    return this.availability.obstacle(grant, grant.outside);
  }

  private noteBlocker(lease: Lease): void {
    // A reservation's Service may not exist yet, so there is nothing to ask about.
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
