import type { ClusterState } from '../allocator/cluster-state.js';
import type { Decision } from '../allocator/decide.js';
import { ownerOfHelper } from '../annotations/helper-objects.js';
import { ASSIGNED_POOL, HELPER_POOL } from '../annotations/names.js';
import type { ServiceDirectory } from '../cluster/service-cache.js';
import type { ServiceSource } from '../cluster/services.js';
import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { annotationOf, keyOf } from '../kube/service.js';
import { isCompanion } from '../model/classes.js';
import type { Change, Lease, LeaseView } from '../model/lease.js';
import { leaseIn, versionOf } from '../model/lease.js';
import type { Port } from '../model/ports.js';
import { portName } from '../model/ports.js';
import type { DryRunLedger } from './dry-run.js';
import { blockIndex, blockName } from './format.js';
import { Holders } from './holders.js';
import type { Attempt, LedgerAccess, Transaction, TransactOptions } from './ledger.js';
import { reservationsIn } from './ledger.js';
import type { Snapshot } from './snapshot.js';

export interface AllocateOptions {
  ledger: LedgerAccess;
  deadline?: number;
  /** Services that probably hold a requested port. They are read in parallel with the ledger. */
  likelyHolders?: ServiceKey[];
  /** Whether one of those is the same app, which may change the decision once it is read. */
  isRelated?(other: Service): boolean;
  /** Set by a caller that goes on to open the ports. Each new one is then checked against all Services. */
  opensPorts?: boolean;
  /** Frees leases whose holders no longer use them. Without it, such leases count as held. */
  releaseStale?(leases: Lease[]): Promise<void>;
  /** Whether these changes may be written with no read of the ledger, where the write confirms them. */
  mayGuess?(changes: Change[], leases: LeaseView): boolean;
}

interface Decided {
  changes: Change[];
  decision?: Decision;
}

/** One decision, and what must still be read for it to stand. */
interface Proposal<Result> {
  result: Result;
  leases: Snapshot;
  /** Leases in its way whose holders have not been seen to use them. */
  unverified: Lease[];
  /** Services that may be the same app. */
  unread: ServiceKey[];
  needsDirectory: boolean;
  needsRefill: boolean;
  /** Set if its reservations were written while the likely holders were still being read. */
  guessed?: Attempt[];
}

/** Runs `decideOn` in a ledger transaction, and stores its changes once all that they depend on has been read. */
export function allocate<Result extends Decided, State extends ClusterState>(
  services: ServiceSource,
  state: State,
  options: AllocateOptions,
  decideOn: (state: State, leases: Snapshot) => Result,
): Promise<Result> {
  return new Allocation(services, state, options, decideOn).run();
}

/** Options under which nothing is stored: a stale lease is only dropped from the dry run's copy of the ledger. */
export function dryRunOptions(ledger: DryRunLedger): AllocateOptions {
  return { ledger, releaseStale: async (stale) => ledger.drop(stale) };
}

class Allocation<Result extends Decided, State extends ClusterState> {
  private readonly holders: Holders;
  private state: State;
  /** Leases that were offered for release. If one is still there afterwards, its holder has kept it. */
  private readonly offered = new Set<string>();
  private isRefilled = false;
  private prefetch?: Promise<void>;

  constructor(
    private readonly services: ServiceSource,
    given: State,
    private readonly options: AllocateOptions,
    private readonly decideOn: (state: State, leases: Snapshot) => Result,
  ) {
    this.holders = new Holders(services);
    this.state = { ...given, services: this.holders.services };
    if (services.cache.isLive) this.state = withDirectory(this.state, services.cache);
  }

  async run(): Promise<Result> {
    const { mayGuess } = this.options;
    let proposal = await this.transact({
      alongside: () => this.readLikelyHolders(),
      optimistic: mayGuess && ((leases) => this.guess(leases)),
    });
    while (!isFinal(proposal)) {
      if (!proposal.guessed) await this.readMissing(proposal);
      else if (await this.isGuessRight(proposal)) break;
      proposal = await this.transact({ attempted: proposal.guessed });
    }
    return proposal.result;
  }

  private transact(options: TransactOptions<Proposal<Result>>): Promise<Proposal<Result>> {
    const { ledger, deadline } = this.options;
    const transaction: Transaction<Proposal<Result>> = (leases) => {
      const proposal = this.propose(leases);
      return { changes: isFinal(proposal) ? proposal.result.changes : [], result: proposal };
    };
    return ledger.transact(transaction, { ...options, deadline });
  }

  private propose(leases: Snapshot): Proposal<Result> {
    const { state, holders } = this;
    const { ledger, releaseStale, opensPorts } = this.options;
    const result = this.decideOn(state, leases);
    const { decision } = result;
    const blockers = releaseStale ? (decision?.blockers ?? []) : [];
    const mayCollide = decision && (opensPorts ? decision.opensPorts : touchesNodePorts(decision, leases, state));
    return {
      result,
      leases,
      unverified: blockers.filter((lease) => !this.offered.has(offerOf(lease)) && !holders.uses(lease, state, leases)),
      unread: decision?.unread ?? [],
      needsDirectory: !state.nodePorts && mayCollide === true,
      needsRefill: !this.isRefilled && (ledger.wentBack || decision?.contradictsLedger === true),
    };
  }

  /** Decides on the cached ledger, if the write itself and the read of the likely holders can confirm the result. */
  private guess(leases: Snapshot): ReturnType<Transaction<Proposal<Result>>> | undefined {
    const { likelyHolders = [], mayGuess } = this.options;
    const proposal = this.propose(leases);
    const { result, unverified, unread, needsDirectory, needsRefill } = proposal;
    const awaited = [...unverified.map(({ holder }) => holder), ...unread];
    if (needsDirectory || needsRefill || !awaited.every((holder) => likelyHolders.includes(holder))) return undefined;
    if (!isConfirmedByWrite(result) || !mayGuess?.(result.changes, leases)) return undefined;
    return { changes: result.changes, result: { ...proposal, guessed: reservationsIn(result.changes, leases) } };
  }

  private async isGuessRight({ unverified, unread, leases }: Proposal<Result>): Promise<boolean> {
    const { holders, state, options } = this;
    await this.readLikelyHolders();
    return (
      unverified.every((lease) => holders.uses(lease, state, leases)) &&
      unread.every((holder) => holders.services.get(holder)?.every((other) => !options.isRelated?.(other)))
    );
  }

  private async readMissing({
    unverified,
    unread,
    leases,
    needsDirectory,
    needsRefill,
  }: Proposal<Result>): Promise<void> {
    const { holders, options } = this;
    if (needsRefill) {
      this.isRefilled = true;
      return options.ledger.refill();
    }
    if (needsDirectory) this.state = withDirectory(this.state, await this.services.directory());
    await holders.read([...unverified.map(({ holder }) => holder), ...unread]);
    const stale = unverified.filter((lease) => !holders.uses(lease, this.state, leases));
    if (stale.length > 0) await options.releaseStale?.(stale);
    for (const lease of stale) this.offered.add(offerOf(lease));
  }

  private readLikelyHolders(): Promise<void> {
    this.prefetch ??= this.holders.prefetch(this.options.likelyHolders ?? []);
    return this.prefetch;
  }
}

function isFinal({ unverified, unread, needsDirectory, needsRefill }: Proposal<unknown>): boolean {
  return unverified.length === 0 && unread.length === 0 && !needsDirectory && !needsRefill;
}

/** Whether all of its ports are in the blocks that it writes. A refusal and a count of ports depend on others too. */
function isConfirmedByWrite({ changes, decision }: Decided): boolean {
  const written = new Set(changes.map((change) => blockName(leaseIn(change).pool, blockIndex(leaseIn(change).port))));
  const { pool, grants = [], refusal } = decision ?? {};
  return (
    written.size > 0 &&
    !refusal &&
    pool?.maxPortsPerNamespace === undefined &&
    grants.every(({ outside }) => written.has(blockName(pool?.name ?? '', blockIndex(outside))))
  );
}

/** A reconcile deals with all of a holder's leases at once, except its reservations. */
function offerOf(lease: Lease): string {
  return lease.state === 'reserved' ? versionOf(lease) : lease.holder;
}

/** Whether a new port could be a node port, or a move may have to be explained by one. */
function touchesNodePorts({ placements, pool }: Decision, leases: LeaseView, { usedPorts }: ClusterState): boolean {
  return placements.some(({ moved, grant: { port, outside, protocol } }) => {
    const isNew = usedPorts.mayBeNodePort(outside) && leases.at(pool?.name ?? '', outside, protocol)?.state !== 'bound';
    return isNew || (moved && usedPorts.mayBeNodePort(port));
  });
}

/** The state, with what the directory knows of other Services. A Service that was read afresh outranks it. */
function withDirectory<State extends ClusterState>(state: State, directory: ServiceDirectory): State {
  const listed = (key: string): Service[] | undefined => {
    const service = directory.get(key);
    return service && [service];
  };
  return {
    ...state,
    nodePorts: state.nodePorts ?? directory.nodePorts,
    services: { get: (key: string) => state.services?.get(key) ?? listed(key) },
    openFor: (pool: string, port: Port) =>
      directory.openOn(portName(port)).flatMap((service) => servedIn(pool, service)),
  };
}

/** The Service that this one stands for, if it is in this pool. */
function servedIn(pool: string, service: Service): ServiceKey[] {
  if (!isCompanion(service)) return annotationOf(service, ASSIGNED_POOL) === pool ? [keyOf(service)] : [];
  const owner = ownerOfHelper(service);
  return owner && annotationOf(service, HELPER_POOL) === pool ? [owner] : [];
}
