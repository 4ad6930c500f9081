import type { ClusterState } from '../allocator/cluster-state.js';
import type { Decision } from '../allocator/decide.js';
import type { Change, Lease, LeaseView } from '../allocator/lease.js';
import { versionOf } from '../allocator/lease.js';
import type { Cluster } from '../cluster.js';
import { listNodePorts } from '../kube/list-services.js';
import type { ServiceKey } from '../kube/service.js';
import type { DryRunLedger } from './dry-run.js';
import { Holders } from './holders.js';
import type { LedgerAccess } from './ledger.js';
import type { Snapshot } from './snapshot.js';

export interface AllocateOptions {
  ledger: LedgerAccess;
  deadline?: number;
  /** Services that probably hold a requested port. They are read in parallel with the ledger. */
  likelyHolders?: ServiceKey[];
  /** Frees leases whose holders no longer use them. Without it, such leases count as held. */
  releaseStale?(leases: Lease[]): Promise<void>;
}

/**
 * Runs `decideOn` in a ledger transaction, and stores its changes once what they depend on has been read: that the
 * holders of the leases in its way still use them, that a port in the NodePort range is not a node port, and which
 * Services are the same app.
 */
export async function allocate<Result extends { changes: Change[]; decision?: Decision }>(
  cluster: Cluster,
  given: ClusterState,
  { ledger, deadline, likelyHolders = [], releaseStale }: AllocateOptions,
  decideOn: (state: ClusterState, leases: Snapshot) => Result,
): Promise<Result> {
  const holders = new Holders(cluster);
  let state: ClusterState = { ...given, services: holders.services };
  // Leases that were offered for release. If one is still there afterwards, its holder has kept it.
  const offered = new Set<string>();
  let prefetch: Promise<void> | undefined;
  const alongside = (): Promise<void> => {
    prefetch ??= holders.prefetch(likelyHolders);
    return prefetch;
  };

  for (;;) {
    const { result, isFinal, leases, unverified, needsNodePorts } = await ledger.transact(
      (leases) => {
        const result = decideOn(state, leases);
        const blockers = releaseStale ? (result.decision?.blockers ?? []) : [];
        const unverified = blockers.filter(
          (lease) => !offered.has(offerOf(lease)) && !holders.uses(lease, state, leases),
        );
        const needsNodePorts =
          !state.nodePorts && result.decision !== undefined && touchesNodePorts(result.decision, leases);
        const isFinal = unverified.length === 0 && !needsNodePorts && !result.decision?.unread?.length;
        return {
          changes: isFinal ? result.changes : [],
          result: { result, isFinal, leases, unverified, needsNodePorts },
        };
      },
      { deadline, alongside: prefetch ? undefined : alongside },
    );
    if (isFinal) return result;

    if (needsNodePorts) state = { ...state, nodePorts: await listNodePorts(cluster.api) };
    await holders.read([...unverified.map((lease) => lease.holder), ...(result.decision?.unread ?? [])]);
    const stale = unverified.filter((lease) => !holders.uses(lease, state, leases));
    if (stale.length > 0) await releaseStale?.(stale);
    for (const lease of stale) offered.add(offerOf(lease));
  }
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
function touchesNodePorts({ placements, pool }: Decision, leases: LeaseView): boolean {
  const inRange = (port: number): boolean => port >= 30_000 && port <= 32_767;
  return placements.some(({ moved, grant: { port, outside, protocol } }) => {
    const isNew = inRange(outside) && leases.at(pool?.name ?? '', outside, protocol)?.state !== 'bound';
    return isNew || (moved && inRange(port));
  });
}
