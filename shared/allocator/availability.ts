import type { AllocationContext, Claim } from './claim.js';
import { isHeld, type Lease, type LeaseView } from './lease.js';
import { canRenumber, ownNumber, type Pool } from './pool.js';
import { formatSpans, type Grant, inSpans, outsideName, type Port, type Protocol, portName } from './ports.js';

/** Why a port is not to be had: another's lease, or a phrase that follows the port's name. */
export type Obstacle = Lease | string;

export function describeObstacle(obstacle: Obstacle): string {
  if (typeof obstacle === 'string') return obstacle;
  const holder = obstacle.holder.replace(/\*.*/, '*');
  return obstacle.state === 'foreign' ? `is held by ${holder} of another load balancer` : `is held by ${holder}`;
}

/** Which ports of a pool one claim has, and which it may have. */
export class Availability {
  private readonly retired: string[];

  constructor(
    private readonly claim: Claim,
    private readonly pool: Pool,
    private readonly leases: LeaseView,
    private readonly context: AllocationContext,
  ) {
    this.retired = context.retired ?? [];
  }

  /** The ports that the claim holds or shows already and may keep, whatever the range has become. */
  kept(): Grant[] {
    const shown = new Set(this.claim.shown.map(outsideName));
    const wished = new Set(this.claim.annotated.map(outsideName));
    const promised = this.promised();
    // Racing calls can leave two leases for one port. Every caller must then pick the same one.
    const tiers = [promised, shown, wished];
    const rank = (grant: Grant): number => {
      const tier = tiers.findIndex((ports) => ports.has(outsideName(grant)));
      return tier < 0 ? tiers.length : tier;
    };
    const held = this.ownLeases()
      .map((lease): Grant => {
        const port = promised.get(portName(lease)) ?? lease.servicePort;
        return { port, protocol: lease.protocol, outside: lease.port };
      })
      .sort((a, b) => rank(a) - rank(b) || a.outside - b.outside);
    const unrecorded = this.claim.shown.filter((grant) => !this.leaseOn(grant.outside, grant.protocol));

    const best = new Map<string, Grant>();
    for (const grant of [...held, ...unrecorded]) {
      if (!best.has(portName(grant)) && !this.ban(grant, grant.outside)) best.set(portName(grant), grant);
    }
    return this.claim.requested.flatMap((requested) => best.get(portName(requested)) ?? []);
  }

  /** What stands in the way of giving `requested` an outside port that it does not have yet. */
  obstacle(requested: Port, outside: number): Obstacle | undefined {
    const { pool, claim } = this;
    const lease = this.leaseOn(outside, requested.protocol) ?? this.retiredLeaseOn(outside, requested.protocol);
    if (lease && lease.holder !== claim.holder) return lease;
    const banned = this.ban(requested, outside);
    if (banned) return banned;
    const keptFor = pool.keepFor.get(outside);
    if (keptFor && keptFor !== claim.holder) return `is kept for ${keptFor}`;
    if (!keptFor && !pool.ownPorts && !inSpans(pool.range, outside)) {
      return `is outside the range ${formatSpans(pool.range)} of pool ${pool.name}`;
    }
    const owner = this.context.nodePorts?.get(portName({ port: outside, protocol: requested.protocol }));
    // A Service whose port and node port are equal is reached there either way.
    if (owner && !(owner === claim.holder && outside === requested.port)) return `is a node port of ${owner}`;
    return undefined;
  }

  /** Whether the pool could have given this port without a pin. */
  couldGive(requested: Port, outside: number): boolean {
    return outside === ownNumber(this.pool, requested.port) || inSpans(this.pool.range, outside);
  }

  /** The lease, anyone's, that holds this port. */
  leaseOn(port: number, protocol: Protocol, pool: string = this.pool.name): Lease | undefined {
    const lease = this.leases.at(pool, port, protocol);
    return lease && isHeld(lease, this.context.now) ? lease : undefined;
  }

  nextFree(port: number, protocol: Protocol): number {
    return this.leases.nextFree(this.pool.name, port, protocol, this.context.now);
  }

  isRemembered(lease: Lease | undefined): boolean {
    return lease?.state === 'remembered' && this.context.now - lease.since < this.pool.rememberForMs;
  }

  /**
   * By outside port, the Service's own port, where its status and its annotation agree. That outranks what a lease
   * says, since a late sync of an older version may have bound the lease to another of its ports.
   */
  private promised(): Map<string, number> {
    const { requested, shown, annotated } = this.claim;
    const wanted = new Set(requested.map(portName));
    const wished = new Map(annotated.map((wish) => [portName(wish), wish.outside]));
    const agreed = shown.filter(
      (grant) => wanted.has(portName(grant)) && wished.get(portName(grant)) === grant.outside,
    );
    return new Map(agreed.map((grant) => [outsideName(grant), grant.port]));
  }

  private retiredLeaseOn(port: number, protocol: Protocol): Lease | undefined {
    return this.retired.map((pool) => this.leaseOn(port, protocol, pool)).find(Boolean);
  }

  /** The reasons that even a held port must yield to. */
  private ban(requested: Port, outside: number): string | undefined {
    if (inSpans(this.pool.reserved, outside)) return `is reserved in pool ${this.pool.name}`;
    if (outside !== requested.port && !canRenumber(this.pool))
      return `can't lead to port ${requested.port} under status-only`;
    return this.context.denied?.get(portName({ port: outside, protocol: requested.protocol }));
  }

  private ownLeases(): Lease[] {
    const { holder, annotated, reservedAs } = this.claim;
    const nameless = reservedAs
      ? annotated
          .flatMap((wish) => this.leaseOn(wish.outside, wish.protocol) ?? [])
          .filter((lease) => lease.state === 'reserved' && lease.holder.startsWith(reservedAs))
      : [];
    return [...this.leases.of(holder), ...nameless].filter(
      (lease) => lease.pool === this.pool.name && isHeld(lease, this.context.now),
    );
  }
}
