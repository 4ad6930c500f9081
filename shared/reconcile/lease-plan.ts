import type { Reads } from '../allocator/cluster-state.js';
import type { Decision } from '../allocator/decision.js';
import { isSuccessorsApp } from '../allocator/hand-over/replacement.js';
import { ruleFor, ruleIn } from '../allocator/ownership-rule.js';
import { showsAnyOf } from '../allocator/service-status.js';
import { assignedTo } from '../annotations/assigned.js';
import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { portsOf } from '../kube/service.js';
import { blockIndex } from '../ledger/format.js';
import type { Change, Lease, LeaseView } from '../model/lease.js';
import {
  grantIn,
  isLeased,
  lapsed,
  lastHolderIn,
  slotOf,
  stamped,
  successorInTime,
  successorOf,
  versionOf,
} from '../model/lease.js';
import type { Placement } from '../model/placement.js';
import type { Config, Pool } from '../model/pool.js';
import { poolNamed } from '../model/pool.js';
import type { Grant, Port } from '../model/ports.js';
import { inSpans, outsideName, portName } from '../model/ports.js';

type NewLease = Omit<Lease, 'since'>;
type ForeignState = Reads<'config' | 'addresses' | 'configError' | 'network' | 'usedPorts'>;

/** Collects the changes to one Service's leases. */
export class LeaseChanges {
  readonly changes: Change[] = [];
  /** The leases that end if the Service, when it is read again, still gives the reason for that. */
  readonly ending: Lease[] = [];

  /** `marks` are the leases that an earlier attempt set out to release. A plan that is only reported has none. */
  constructor(
    private readonly key: ServiceKey,
    private readonly uid: string,
    private readonly leases: LeaseView,
    private readonly now: number,
    private readonly marks?: ReadonlySet<string>,
  ) {}

  /**
   * For a Service that another process serves. Binds what admission has reserved, which would otherwise expire while an
   * agent is away, and takes back the `marks` that this process made from an old read, which that one would not hear of.
   */
  bindForAnother(decision: Decision): void {
    for (const lease of this.wantedFor(decision)) {
      const held = this.heldAt(lease);
      if (held && (held.state === 'reserved' || this.marks?.has(versionOf(held)))) this.put(lease);
    }
  }

  /**
   * Reserves the new ports if they span blocks, and returns whether it did. If the write to a second block loses its
   * race, the first must be undone, and only a reservation can be.
   */
  reserveAcrossBlocks(decision: Decision): boolean {
    const added = this.wantedFor(decision).filter((lease) => !this.heldAt(lease));
    if (new Set(added.map(({ port }) => blockIndex(port))).size < 2) return false;
    for (const lease of added) {
      const previous = lastHolderIn(this.leases.at(lease.pool, lease.port, lease.protocol));
      this.put({ ...lease, state: 'reserved', uid: '', successor: undefined, previous });
    }
    return true;
  }

  /** Returns the bound leases, in the order of the decision's grants. */
  bind(decision: Decision): Lease[] {
    return this.bindAll(this.wantedFor(decision));
  }

  bindAll(wanted: NewLease[]): Lease[] {
    return wanted.map((lease) => {
      const held = this.heldAt(lease);
      const isUpToDate = held?.state === 'bound' && held.uid === lease.uid && held.servicePort === lease.servicePort;
      return isUpToDate ? held : this.put(lease);
    });
  }

  /** Stores the leases' new successors. Their versions stay, so nothing that forwards them needs a write. */
  noteSuccessors({ pendingPorts }: Decision): void {
    this.changes.push(...pendingPorts.successorMarks.map((put) => ({ put })));
  }

  /**
   * Marks all of its leases but these, and returns the marked ones. A successor gets only those of a Service that is gone.
   * A port that it `inherits` itself stays due to it, if it must let go of that before its status shows it.
   */
  markOthers(
    bound: Lease[],
    { isGone = false, inherits = [] }: { isGone?: boolean; inherits?: Grant[] } = {},
  ): Lease[] {
    const due = new Set(inherits.map(outsideName));
    const successorFor = (lease: Lease): Lease['successor'] => {
      if (isGone) return successorInTime(lease, this.now);
      return due.has(portName(lease)) ? lease.successor : undefined;
    };
    const served = new Set(bound.map((lease) => portName(grantIn(lease))));
    const kept = new Set(bound.map(slotOf));
    return this.leases.of(this.key).flatMap((lease) => {
      if (kept.has(slotOf(lease))) return [];
      if (lease.state === 'bound') {
        return this.put({
          ...lease,
          state: 'releasing',
          successor: successorFor(lease),
          uid: served.has(portName(grantIn(lease))) ? '' : lease.uid,
        });
      }
      return lease.state === 'releasing' ? lease : [];
    });
  }

  /**
   * Ends the reservations that its annotation names, for ports that it has got another number for. A renamed Service that
   * inherits 20000 at once would otherwise come back on its unused 20001, if it were created again within 30 s.
   */
  dropUnusedReservations(service: Service, bound: Lease[]): void {
    // The same number in another pool may be reserved for a newer Service of this name.
    const kept = new Set(bound.map(portName));
    const reservations = this.leases
      .of(this.key)
      .filter((each) => each.state === 'reserved' && !kept.has(portName(each)));
    if (reservations.length === 0) return;
    const served = new Set(bound.map((lease) => portName(grantIn(lease))));
    const replaced = new Set(
      assignedTo(service).flatMap((grant) => (served.has(portName(grant)) ? outsideName(grant) : [])),
    );
    this.changes.push(...reservations.filter((lease) => replaced.has(portName(lease))).map(lapsed));
  }

  /** Drops the foreign leases of a Service that portlease serves, except those that `bound` replaces. */
  dropForeign(bound: Lease[], config: Config): void {
    const slots = new Set(bound.map(slotOf));
    for (const lease of this.foreignLeases().filter((each) => !slots.has(slotOf(each))))
      this.endAfterSecondRead(lease, config, { drop: lease });
  }

  /** Ends the foreign leases of a Service that is gone, or needs no load balancer any more. */
  releaseForeign({ config, configError }: Reads<'config' | 'configError'>, isGone: boolean): void {
    // Only the config says whether they are to be remembered, and no port is given out while it is broken.
    if (configError) return;
    for (const lease of this.foreignLeases()) this.endForeign(lease, config, isGone);
  }

  /** Records the ports that another load balancer's Service has on the addresses of portlease's pools. */
  noteForeign(service: Service, state: ForeignState): void {
    const owner = { state: 'foreign', holder: this.key, uid: this.uid } as const;
    const wanted = foreignPorts(service, state, this.leases, this.now).map(
      (port): NewLease => ({ ...port, ...owner, servicePort: port.port }),
    );
    this.endOutdatedForeign(service, new Set(wanted.map(slotOf)), state);
    for (const lease of wanted) {
      const held = this.heldAt(lease);
      if (!held || held.holder === this.key) this.noteOwn(lease, held);
      else if (held.state === 'reserved') this.displaceReservation(held, lease, service, state);
    }
  }

  private noteOwn(lease: NewLease, held: Lease | undefined): void {
    const isOutdated = held?.state === 'reserved' || (held?.state === 'foreign' && held.uid !== this.uid);
    // A stalled call may note the port again after its Service is gone. The port must stay due to the successor.
    const there = this.leases.at(lease.pool, lease.port, lease.protocol);
    const successor = held?.state === 'reserved' || there?.uid === this.uid ? there?.successor : undefined;
    if (!held || isOutdated) this.put({ ...lease, successor });
  }

  /** A Service that no webhook saw may already answer on 443, while another's reservation of 443 forwards nothing yet. */
  private displaceReservation(reservation: Lease, lease: NewLease, service: Service, state: ForeignState): void {
    const pool = poolNamed(state.config, lease.pool);
    if (pool && ruleFor(service, state.config) && showsAnyOf(service, state.addresses.reachOf(pool)))
      this.endAfterSecondRead(reservation, state.config, { put: stamped(lease, this.leases, this.now) });
  }

  private endOutdatedForeign(service: Service, wanted: Set<string>, state: ForeignState): void {
    const { config, configError, addresses } = state;
    for (const lease of this.foreignLeases()) {
      const pool = poolNamed(config, lease.pool);
      // Only the agent knows the addresses of a pool that names an interface.
      const isKnown = pool ? addresses.knows(pool) : !configError;
      if (!wanted.has(slotOf(lease)) && isKnown) this.endForeign(lease, config, false);
      // Its owner has since made it differ from the Service that would replace it.
      else if (lease.successor && pool && !isSuccessorsApp(service, pool)(lease))
        this.put({ ...lease, successor: undefined });
    }
  }

  private foreignLeases(): Lease[] {
    return this.leases.of(this.key).filter(({ state }) => state === 'foreign');
  }

  /** Under an `OwnershipRule` these ports are remembered and inherited like any other. Nothing needs withdrawing first. */
  private endForeign(lease: Lease, config: Config, isGone: boolean): void {
    const successor = isGone ? successorInTime(lease, this.now) : undefined;
    const remembered = stamped({ ...lease, state: 'remembered', successor }, this.leases, this.now);
    this.endAfterSecondRead(lease, config, ruleIn(config) ? { put: remembered } : { drop: lease });
  }

  /** Under an `OwnershipRule` the lease may be that of a Service which was created, or asked for this port, after the read. */
  private endAfterSecondRead(lease: Lease, config: Config, change: Change): void {
    if (ruleIn(config) && this.marks?.has(versionOf(lease)) === false) this.ending.push(lease);
    else this.changes.push(change);
  }

  private wantedFor({ pool, placements }: Decision): NewLease[] {
    return placements.map((placement) => {
      const { grant } = placement;
      const { key: holder, uid } = this;
      const lease: NewLease = {
        port: grant.outside,
        protocol: grant.protocol,
        pool: pool?.name ?? '',
        state: 'bound',
        holder,
        servicePort: grant.port,
        uid,
      };
      const previous = this.leases.at(lease.pool, lease.port, lease.protocol);
      if ((previous?.holder === holder && previous.pinned) || needsPin(placement, pool)) lease.pinned = true;
      // It must go on preferring a port that it has inherited until its status shows that one.
      if (successorOf(previous)?.service === holder) lease.successor = successorOf(previous);
      return lease;
    });
  }

  private heldAt({ pool, port, protocol }: NewLease): Lease | undefined {
    const lease = this.leases.at(pool, port, protocol);
    return lease && isLeased(lease, this.now) ? lease : undefined;
  }

  private put(lease: NewLease): Lease {
    const next = stamped(lease, this.leases, this.now);
    this.changes.push({ put: next });
    return next;
  }
}

/** Another load balancer's status can be empty, or have an address that the node has lost. Its rule knows better. */
function foreignPorts(
  service: Service,
  state: ForeignState,
  leases: LeaseView,
  now: number,
): (Port & { pool: string })[] {
  const { config, addresses } = state;
  const opened = ruleFor(service, config)?.opened(service, state, leases, now) ?? {
    pools: [],
    ports: portsOf(service),
  };
  return config.pools
    .filter((pool) => opened.pools.includes(pool) || showsAnyOf(service, addresses.reachOf(pool)))
    .flatMap(({ name }) => opened.ports.map(({ port, protocol }) => ({ port, protocol, pool: name })));
}

function needsPin({ grant, why }: Placement, pool: Pool | undefined): boolean {
  const byHand = why.code === 'pinned' || why.code === 'preferred';
  return byHand && grant.outside !== grant.port && !inSpans(pool?.range ?? [], grant.outside);
}
