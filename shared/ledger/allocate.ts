import { ASSIGNED_POOL } from '../allocator/annotations.js';
import type { ClusterState } from '../allocator/cluster-state.js';
import type { Decision } from '../allocator/decide.js';
import type { Change, Lease, LeaseView } from '../allocator/lease.js';
import { leaseIn, versionOf } from '../allocator/lease.js';
import { portName } from '../allocator/ports.js';
import type { Cluster } from '../cluster.js';
import { HELPER_POOL, ownerOfHelper } from '../dataplanes/helpers.js';
import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { annotationOf, isCompanion, keyOf } from '../kube/service.js';
import type { ServiceDirectory } from '../kube/service-cache.js';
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

interface Allocation {
  changes: Change[];
  decision?: Decision;
}

/** One decision, and what must still be read for it to stand. */
interface Trial<Result> {
  result: Result;
  leases: Snapshot;
  unverified: Lease[];
  needsNodePorts: boolean;
  needsRefill: boolean;
  isFinal: boolean;
  /** Set if its reservations were written while their blockers' holders were still being read. */
  attempted?: Attempt[];
}

/**
 * Runs `decideOn` in a ledger transaction, and stores its changes once what they depend on has been read: that the
 * holders of the leases in its way still use them, that a port in the NodePort range is not a node port, and which
 * Services are the same app.
 */
export async function allocate<Result extends Allocation>(
  cluster: Cluster,
  given: ClusterState,
  { ledger, deadline, likelyHolders = [], releaseStale, mayGuess, isRelated, opensPorts }: AllocateOptions,
  decideOn: (state: ClusterState, leases: Snapshot) => Result,
): Promise<Result> {
  const holders = new Holders(cluster);
  let state: ClusterState = { ...given, services: holders.services };
  const consult = (directory: ServiceDirectory): void => {
    const listed = (key: string): Service[] | undefined => {
      const service = directory.get(key);
      return service && [service];
    };
    state = {
      ...state,
      nodePorts: given.nodePorts ?? directory.nodePorts,
      services: { get: (key) => holders.services.get(key) ?? listed(key) },
      openFor: (pool, port) => directory.openOn(portName(port)).flatMap((each) => servedIn(pool, each)),
    };
  };
  if (cluster.serviceCache.isLive) consult(cluster.serviceCache);
  let isRefilled = false;
  // Leases that were offered for release. If one is still there afterwards, its holder has kept it.
  const offered = new Set<string>();
  let prefetch: Promise<void> | undefined;
  const alongside = (): Promise<void> => {
    prefetch ??= holders.prefetch(likelyHolders);
    return prefetch;
  };

  const tryOn = (leases: Snapshot): Trial<Result> => {
    const result = decideOn(state, leases);
    const { decision } = result;
    const blockers = releaseStale ? (decision?.blockers ?? []) : [];
    const unverified = blockers.filter((lease) => !offered.has(offerOf(lease)) && !holders.uses(lease, state, leases));
    const needsNodePorts =
      !state.nodePorts &&
      decision !== undefined &&
      (opensPorts ? decision.opensPorts === true : touchesNodePorts(decision, leases, state));
    const needsRefill = !isRefilled && (ledger.wentBack || decision?.contradictsLedger === true);
    const isFinal = unverified.length === 0 && !needsNodePorts && !needsRefill && !decision?.unread?.length;
    return { result, leases, unverified, needsNodePorts, needsRefill, isFinal };
  };
  const transaction: Transaction<Trial<Result>> = (leases) => {
    const trial = tryOn(leases);
    return { changes: trial.isFinal ? trial.result.changes : [], result: trial };
  };
  const optimistic: TransactOptions<Trial<Result>>['optimistic'] = (leases) => {
    const trial = tryOn(leases);
    const { changes, decision } = trial.result;
    const awaitsOnlyPrefetch =
      trial.unverified.every(({ holder }) => likelyHolders.includes(holder)) &&
      !trial.needsNodePorts &&
      !trial.needsRefill &&
      (decision?.unread ?? []).every((holder) => likelyHolders.includes(holder));
    if (!awaitsOnlyPrefetch || !isConfirmedByWrite(trial.result) || !mayGuess?.(changes, leases)) return undefined;
    return { changes, result: { ...trial, attempted: reservationsIn(changes, leases) } };
  };

  let options: TransactOptions<Trial<Result>> = { alongside, optimistic: mayGuess && optimistic };
  for (;;) {
    const trial = await ledger.transact(transaction, { ...options, deadline });
    const { result, leases, unverified, needsNodePorts, attempted } = trial;
    if (trial.isFinal) return result;
    options = { attempted };
    if (attempted) {
      await alongside();
      const isUnrelated = (holder: string): boolean | undefined =>
        holders.services.get(holder)?.every((other) => !isRelated?.(other));
      const unread = result.decision?.unread ?? [];
      if (unverified.every((lease) => holders.uses(lease, state, leases)) && unread.every(isUnrelated)) return result;
      continue;
    }
    if (trial.needsRefill) {
      await ledger.refill();
      isRefilled = true;
      continue;
    }
    if (needsNodePorts) consult(await cluster.directory());
    await holders.read([...unverified.map((lease) => lease.holder), ...(result.decision?.unread ?? [])]);
    const stale = unverified.filter((lease) => !holders.uses(lease, state, leases));
    if (stale.length > 0) await releaseStale?.(stale);
    for (const lease of stale) offered.add(offerOf(lease));
  }
}

/** Whether all of its ports are in the blocks that it writes. A refusal and a count of ports depend on others too. */
function isConfirmedByWrite({ changes, decision }: Allocation): boolean {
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

/** Options under which nothing is stored: a stale lease is only dropped from the dry run's copy of the ledger. */
export function dryRunOptions(ledger: DryRunLedger): AllocateOptions {
  return { ledger, releaseStale: async (stale) => ledger.drop(stale) };
}

/** Whether a new port could be a node port, or a move may have to be explained by one. */
function touchesNodePorts({ placements, pool }: Decision, leases: LeaseView, { usedPorts }: ClusterState): boolean {
  const inRange = (port: number): boolean => usedPorts.mayBeNodePort(port);
  return placements.some(({ moved, grant: { port, outside, protocol } }) => {
    const isNew = inRange(outside) && leases.at(pool?.name ?? '', outside, protocol)?.state !== 'bound';
    return isNew || (moved && inRange(port));
  });
}

/** The Service that this one stands for, if it is in this pool. */
function servedIn(pool: string, service: Service): ServiceKey[] {
  if (!isCompanion(service)) return annotationOf(service, ASSIGNED_POOL) === pool ? [keyOf(service)] : [];
  const owner = ownerOfHelper(service);
  return owner && annotationOf(service, HELPER_POOL) === pool ? [owner] : [];
}
