import type { ClusterState } from '../allocator/cluster-state.js';
import type { Decision } from '../allocator/decide.js';
import type { Change, Lease, LeaseView } from '../allocator/lease.js';
import { ownershipOf, statusPorts } from '../allocator/ownership.js';
import { outsideName, portName } from '../allocator/ports.js';
import type { Cluster } from '../cluster.js';
import { listLoadBalancers, listNodePorts } from '../kube/list-services.js';
import type { Service } from '../kube/service.js';
import { assignedTo, keyOf, portsOf } from '../kube/service.js';
import type { LedgerAccess } from '../ledger/ledger.js';
import type { Snapshot } from '../ledger/snapshot.js';

export interface Planned {
  changes: Change[];
  decision?: Decision;
}

export interface AllocateOptions {
  ledger: LedgerAccess;
  deadline?: number;
  /** Holders that will probably be in the way. They are looked up while the ledger is read, once for a whole batch. */
  likelyHolders?: string[];
  /** Deals with leases whose holder no longer has a use for them. Without it they stand. */
  vacate?(leases: Lease[]): Promise<void>;
}

/** Past this many holders, one list is cheaper than a read for each. */
const MANY = 25;

/**
 * Plans and writes in one transaction, but only once what the plan rests on has been looked up: that those whose
 * leases are in the way still exist, and that a number in the NodePort range is nobody's node port.
 */
export async function allocate<Plan extends Planned>(
  cluster: Cluster,
  given: ClusterState,
  { ledger, deadline, likelyHolders = [], vacate }: AllocateOptions,
  planOn: (state: ClusterState, leases: Snapshot) => Plan,
): Promise<Plan> {
  let state = given;
  const holders = new Map<string, Service | undefined>();
  const vacated = new Set<string>();
  const unknown = (names: string[]): string[] => [...new Set(names)].filter((name) => !holders.has(name));
  // If this fails, the lookup below is made in its place.
  const alongside = (): Promise<void> =>
    lookUp(cluster, unknown(likelyHolders.slice(0, MANY)), holders).catch(() => {});

  for (;;) {
    const { plan, doubted, needsNodePorts } = await ledger.transact(
      (leases) => {
        const plan = planOn(state, leases);
        const blockers = vacate ? (plan.decision?.blockers ?? []) : [];
        const doubted = blockers.filter(
          (lease) => !vacated.has(lease.holder) && !uses(holders.get(lease.holder), lease, state),
        );
        const needsNodePorts =
          !state.nodePorts && plan.decision !== undefined && touchesNodePorts(plan.decision, leases);
        return {
          changes: doubted.length > 0 || needsNodePorts ? [] : plan.changes,
          result: { plan, doubted, needsNodePorts },
        };
      },
      { deadline, alongside },
    );
    if (doubted.length === 0 && !needsNodePorts) return plan;

    if (needsNodePorts) state = { ...state, nodePorts: await listNodePorts(cluster.api) };
    await lookUp(cluster, unknown(doubted.map((lease) => lease.holder)), holders);
    const unused = doubted.filter((lease) => !uses(holders.get(lease.holder), lease, state));
    if (unused.length > 0) await vacate?.(unused);
    for (const lease of unused) vacated.add(lease.holder);
  }
}

/** Whether a new port could be a node port, or a move may have to be explained by one. */
function touchesNodePorts({ reasons, pool }: Decision, leases: LeaseView): boolean {
  const inRange = (port: number): boolean => port >= 30_000 && port <= 32_767;
  return reasons.some(({ moved, grant: { port, outside, protocol } }) => {
    const isNew = inRange(outside) && leases.at(pool?.name ?? '', outside, protocol)?.state !== 'bound';
    return isNew || (moved && inRange(port));
  });
}

async function lookUp(cluster: Cluster, names: string[], into: Map<string, Service | undefined>): Promise<void> {
  const listed = names.length > MANY ? await listLoadBalancers(cluster.api) : undefined;
  const all = listed && new Map(listed.map((service) => [keyOf(service), service]));
  await Promise.all(names.map(async (name) => into.set(name, all ? all.get(name) : await cluster.service(name))));
}

function uses(service: Service | undefined, lease: Lease, { config }: ClusterState): boolean {
  if (!service || lease.state === 'releasing') return false;
  const standing = ownershipOf(service, config);
  const shows = statusPorts(service).some((port) => portName(port) === portName(lease));
  if (lease.state === 'foreign') return standing !== 'none' && shows;
  const assigned = assignedTo(service);
  const hasPort = portsOf(service).some(
    ({ port, protocol }) => port === lease.servicePort && protocol === lease.protocol,
  );
  return (
    standing === 'ours' &&
    hasPort &&
    (assigned.length > 0 ? assigned.some((grant) => outsideName(grant) === portName(lease)) : shows)
  );
}
