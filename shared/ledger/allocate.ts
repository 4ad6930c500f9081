import type { ClusterState, Reads } from '../allocator/cluster-state.js';
import type { Decision } from '../allocator/decision.js';
import { UNDECIDED } from '../allocator/decision.js';
import type { OtherServices } from '../allocator/other-services.js';
import { ownerOfHelper } from '../annotations/helper-objects.js';
import { ASSIGNED_POOL, HELPER_POOL } from '../annotations/names.js';
import type { ServiceCache } from '../cluster/service-cache.js';
import type { ServiceSource } from '../cluster/services.js';
import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { annotationOf, keyOf } from '../kube/service.js';
import { isCompanion } from '../model/classes.js';
import type { Change, Lease, LeaseView } from '../model/lease.js';
import { versionOf } from '../model/lease.js';
import type { Port } from '../model/ports.js';
import { portName } from '../model/ports.js';
import type { DryRunLedger } from './dry-run.js';
import { Holders } from './holders.js';
import type { LedgerAccess, Transaction } from './ledger.js';
import type { Snapshot } from './snapshot.js';

export interface AllocateOptions {
  ledger: LedgerAccess;
  deadline?: number;
  /** Services that probably hold a requested port. They are read in parallel with the ledger. */
  likelyHolders?: ServiceKey[];
  /** Set by a caller that goes on to open the ports. Each new one is then checked against all Services. */
  opensPorts?: boolean;
  /** Frees leases whose holders no longer use them. Without it, such leases count as held. */
  releaseStale?(leases: Lease[]): Promise<void>;
  /** Reconciles Services whose ports the ledger lacks, before one of those ports is opened for another. */
  recordPorts?(services: ServiceKey[]): Promise<void>;
}

interface Decided {
  changes: Change[];
  decision?: Decision;
  extra?: { wanted?: { opensPorts?: boolean } };
}

/** What must be read or done before a decision is made again. */
type Need =
  | { kind: 'needs-refill' }
  | { kind: 'needs-directory' }
  | { kind: 'needs-leases'; holders: ServiceKey[] }
  /** `unverified` are leases on ports that the Service wants, whose holders have not yet been seen to use them. */
  | { kind: 'needs-services'; holders: string[]; unverified: Lease[]; leases: Snapshot };

/**
 * Runs `decideOn` in a ledger transaction, and stores its changes once all that they depend on has been read. A
 * transaction may do no I/O, so one that lacks something writes nothing and says what to read. Then it runs again.
 */
export async function allocate<Result extends Decided, State extends ClusterState>(
  services: ServiceSource,
  given: State,
  options: AllocateOptions,
  decideOn: (state: State, leases: Snapshot) => Result,
): Promise<Result> {
  const { ledger, deadline, likelyHolders = [] } = options;
  const inputs = new DecisionInputs(services, given, options);
  const transaction: Transaction<{ decided: Result; need?: Need }> = (leases) => {
    const decided = decideOn(inputs.state, leases);
    const need = inputs.missingFor(decided, leases);
    return { changes: need ? [] : decided.changes, result: { decided, need } };
  };

  let prefetch: Promise<void> | undefined;
  const alongside = (): Promise<void> => {
    prefetch ??= inputs.holders.prefetch(likelyHolders);
    return prefetch;
  };
  for (;;) {
    const { decided, need } = await ledger.transact(transaction, { deadline, alongside });
    if (!need) return decided;
    await inputs.supply(need);
  }
}

/** What one allocation has read so far. Each need is met once, so the allocation ends. */
class DecisionInputs<State extends ClusterState> {
  state: State;
  readonly holders: Holders;
  /** Leases that were offered for release. If one is still there afterwards, its holder has kept it. */
  private readonly offered = new Set<string>();
  private readonly recorded = new Set<ServiceKey>();
  private isRefilled = false;

  constructor(
    private readonly services: ServiceSource,
    private readonly given: State,
    private readonly options: AllocateOptions,
  ) {
    this.holders = new Holders(services);
    this.state = this.stateWith(services.cache.isLive ? services.cache : undefined);
  }

  missingFor(decided: Decided, leases: Snapshot): Need | undefined {
    const { ledger, releaseStale, recordPorts } = this.options;
    const { preconditions } = decided.decision ?? UNDECIDED;
    if (!this.isRefilled && (ledger.rollbackDetected || preconditions.contradictsLedger))
      return { kind: 'needs-refill' };
    if (this.mayCollide(decided, leases) && this.state.others.directory === 'unread')
      return { kind: 'needs-directory' };
    const unrecorded = (recordPorts ? preconditions.unrecorded : []).filter((holder) => !this.recorded.has(holder));
    if (unrecorded.length > 0) return { kind: 'needs-leases', holders: unrecorded };
    const unverified = (releaseStale ? preconditions.blockers : []).filter(
      (lease) => !this.holders.uses(lease, this.state, leases) && !this.offered.has(offerOf(lease)),
    );
    const unread = [...unverified.map(({ holder }) => holder), ...preconditions.unread];
    return unread.length > 0 ? { kind: 'needs-services', holders: unread, unverified, leases } : undefined;
  }

  async supply(need: Need): Promise<void> {
    const { ledger, releaseStale, recordPorts } = this.options;
    switch (need.kind) {
      case 'needs-refill':
        this.isRefilled = true;
        await ledger.refill();
        return;
      case 'needs-directory':
        this.state = this.stateWith(await this.services.directory());
        return;
      case 'needs-leases':
        await recordPorts?.(need.holders);
        for (const holder of need.holders) this.recorded.add(holder);
        return;
      case 'needs-services': {
        await this.holders.read(need.holders);
        const stale = need.unverified.filter((lease) => !this.holders.uses(lease, this.state, need.leases));
        if (stale.length > 0) await releaseStale?.(stale);
        for (const lease of stale) this.offered.add(offerOf(lease));
      }
    }
  }

  private mayCollide({ decision, extra }: Decided, leases: Snapshot): boolean {
    if (extra?.wanted?.opensPorts) return true;
    if (!decision) return false;
    return this.options.opensPorts ? decision.preconditions.opensPorts : touchesNodePorts(decision, leases, this.state);
  }

  private stateWith(all: ServiceCache | undefined): State {
    return { ...this.given, others: othersIn(this.given.others, this.holders, all) };
  }
}

/** Options under which nothing is stored: a stale lease is only dropped from the dry run's copy of the ledger. */
export function dryRunOptions(ledger: DryRunLedger): AllocateOptions {
  return { ledger, releaseStale: async (stale) => ledger.drop(stale) };
}

/** One offer covers all of a holder's leases, which a reconcile frees together. Each reservation is offered alone. */
function offerOf(lease: Lease): string {
  return lease.state === 'reserved' ? versionOf(lease) : lease.holder;
}

/** Whether the node ports must be read: a new outside port could be one, or one could be why a port was moved. */
function touchesNodePorts(
  { placements, pool }: Decision,
  leases: LeaseView,
  { usedPorts }: Reads<'usedPorts'>,
): boolean {
  return placements.some(({ moved, grant: { port, outside, protocol } }) => {
    const isNew = usedPorts.mayBeNodePort(outside) && leases.at(pool?.name ?? '', outside, protocol)?.state !== 'bound';
    return isNew || (moved && usedPorts.mayBeNodePort(port));
  });
}

/** A Service that was read afresh outranks the one in the list of all. */
function othersIn(given: OtherServices, holders: Holders, all: ServiceCache | undefined): OtherServices {
  const behind = (holder: string): Service[] | 'unread' => {
    const listed = all?.get(holder);
    return holders.services.get(holder) ?? (listed ? [listed] : 'unread');
  };
  if (!all || given.directory !== 'unread') return { ...given, behind };
  const openFor = (pool: string, port: Port): ServiceKey[] =>
    all.openOn(portName(port)).flatMap((service) => servedIn(pool, service));
  const shownByOthers = (port: Port): Service[] =>
    all.openOn(portName(port)).filter((service) => !isCompanion(service) && !annotationOf(service, ASSIGNED_POOL));
  return { ...given, behind, directory: { nodePorts: all.nodePorts, openFor, shownByOthers } };
}

/** The Service's own key, or for a companion that of its owner. There is none if it is in another pool. */
function servedIn(pool: string, service: Service): ServiceKey[] {
  if (!isCompanion(service)) return annotationOf(service, ASSIGNED_POOL) === pool ? [keyOf(service)] : [];
  const owner = ownerOfHelper(service);
  return owner && annotationOf(service, HELPER_POOL) === pool ? [owner] : [];
}
