import type { ClusterState } from '../allocator/cluster-state.js';
import type { Decision } from '../allocator/decide.js';
import type { Change, Lease, LeaseView } from '../allocator/lease.js';
import { ownershipOf } from '../allocator/ownership.js';
import { outsideName, portName } from '../allocator/ports.js';
import { statusPorts } from '../allocator/service-status.js';
import type { Cluster } from '../cluster.js';
import { listLoadBalancers, listNodePorts } from '../kube/list-services.js';
import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { assignedTo, keyOf, portsOf } from '../kube/service.js';
import type { DryRunLedger } from './dry-run.js';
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

/** Past this many holders, one list is cheaper than a read for each. */
const MAX_SINGLE_READS = 25;

/**
 * Runs `decideOn` in a ledger transaction, and stores its changes once two things are verified: that the holders of
 * the leases in its way still use them, and that a port in the NodePort range is not a node port.
 */
export async function allocate<Result extends { changes: Change[]; decision?: Decision }>(
  cluster: Cluster,
  given: ClusterState,
  { ledger, deadline, likelyHolders = [], releaseStale }: AllocateOptions,
  decideOn: (state: ClusterState, leases: Snapshot) => Result,
): Promise<Result> {
  let state = given;
  const holders = new Map<ServiceKey, Service | undefined>();
  const released = new Set<ServiceKey>();
  const unread = (keys: ServiceKey[]): ServiceKey[] => [...new Set(keys)].filter((key) => !holders.has(key));
  const isUsed = (lease: Lease): boolean => usesLease(holders.get(lease.holder), lease, state);
  // If this read fails, the loop makes it again.
  const alongside = (): Promise<void> =>
    readHolders(cluster, unread(likelyHolders.slice(0, MAX_SINGLE_READS)), holders).catch(() => {});

  for (;;) {
    const { result, unverified, needsNodePorts } = await ledger.transact(
      (leases) => {
        const result = decideOn(state, leases);
        const blockers = releaseStale ? (result.decision?.blockers ?? []) : [];
        const unverified = blockers.filter((lease) => !released.has(lease.holder) && !isUsed(lease));
        const needsNodePorts =
          !state.nodePorts && result.decision !== undefined && touchesNodePorts(result.decision, leases);
        return {
          changes: unverified.length > 0 || needsNodePorts ? [] : result.changes,
          result: { result, unverified, needsNodePorts },
        };
      },
      { deadline, alongside },
    );
    if (unverified.length === 0 && !needsNodePorts) return result;

    if (needsNodePorts) state = { ...state, nodePorts: await listNodePorts(cluster.api) };
    await readHolders(cluster, unread(unverified.map((lease) => lease.holder)), holders);
    const stale = unverified.filter((lease) => !isUsed(lease));
    if (stale.length > 0) await releaseStale?.(stale);
    for (const lease of stale) released.add(lease.holder);
  }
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

async function readHolders(
  cluster: Cluster,
  keys: ServiceKey[],
  into: Map<ServiceKey, Service | undefined>,
): Promise<void> {
  const listed = keys.length > MAX_SINGLE_READS ? await listLoadBalancers(cluster.api) : undefined;
  const all = listed && new Map(listed.map((service) => [keyOf(service), service]));
  await Promise.all(keys.map(async (key) => into.set(key, all ? all.get(key) : await cluster.service(key))));
}

function usesLease(service: Service | undefined, lease: Lease, { config }: ClusterState): boolean {
  if (!service || lease.state === 'releasing') return false;
  const ownership = ownershipOf(service, config);
  const shows = statusPorts(service).some((port) => portName(port) === portName(lease));
  if (lease.state === 'foreign') return ownership !== 'none' && shows;
  const assigned = assignedTo(service);
  const hasPort = portsOf(service).some(
    ({ port, protocol }) => port === lease.servicePort && protocol === lease.protocol,
  );
  return (
    ownership === 'ours' &&
    hasPort &&
    (assigned.length > 0 ? assigned.some((grant) => outsideName(grant) === portName(lease)) : shows)
  );
}
