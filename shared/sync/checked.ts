import type { Decision } from '../claims/decide.js';
import type { Facts } from '../claims/facts.js';
import { assignedTo, holderOf, portsOf, type Service } from '../claims/service.js';
import { shownPorts, standingOf } from '../claims/standing.js';
import type { Cluster } from '../cluster.js';
import { listLoadBalancers, listNodePorts } from '../kube/services.js';
import type { Change, Lease, LeaseView } from '../leasing/lease.js';
import { outsideName, portName } from '../leasing/ports.js';
import type { LedgerAccess } from '../ledger/ledger.js';
import type { Snapshot } from '../ledger/snapshot.js';

export interface Planned {
  changes: Change[];
  decision?: Decision;
}

export interface Checks {
  ledger: LedgerAccess;
  deadline?: number;
  /** Deals with leases whose holder no longer has a use for them. Without it they stand. */
  vacate?(leases: Lease[]): Promise<void>;
}

/** Past this many holders, one list is cheaper than a read for each. */
const MANY = 25;

/**
 * Plans and writes in one transaction, but only once what the plan rests on has been looked up: that those whose
 * leases are in the way still exist, and that a number in the NodePort range is nobody's node port.
 */
export async function transactChecked<Plan extends Planned>(
  cluster: Cluster,
  given: Facts,
  { ledger, deadline, vacate }: Checks,
  planOn: (facts: Facts, leases: Snapshot) => Plan,
): Promise<Plan> {
  let facts = given;
  const checked = new Set<string>();
  const doubtsOf = ({ decision }: Plan, leases: LeaseView): { blockers: Lease[]; nodePorts: boolean } | undefined => {
    const blockers = vacate ? (decision?.blockers ?? []).filter((lease) => !checked.has(lease.holder)) : [];
    const nodePorts = !facts.nodePorts && decision !== undefined && touchesNodePorts(decision, leases);
    return blockers.length > 0 || nodePorts ? { blockers, nodePorts } : undefined;
  };

  // The cache tells what will probably have to be looked up, which saves a round of the ledger.
  let doubts = doubtsOf(planOn(facts, ledger.cached), ledger.cached);
  for (;;) {
    if (doubts?.nodePorts) facts = { ...facts, nodePorts: await listNodePorts(cluster.api) };
    if (doubts?.blockers.length) {
      const unused = await unusedAmong(cluster, doubts.blockers, facts);
      if (unused.length > 0) await vacate?.(unused);
      for (const lease of doubts.blockers) checked.add(lease.holder);
    }
    const outcome = await ledger.transact((leases) => {
      const plan = planOn(facts, leases);
      const open = doubtsOf(plan, leases);
      return { changes: open ? [] : plan.changes, result: { plan, open } };
    }, deadline);
    if (!outcome.open) return outcome.plan;
    doubts = outcome.open;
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

async function unusedAmong(cluster: Cluster, leases: Lease[], facts: Facts): Promise<Lease[]> {
  const holders = [...new Set(leases.map((lease) => lease.holder))];
  const found =
    holders.length > MANY
      ? await listLoadBalancers(cluster.api)
      : await Promise.all(holders.map((holder) => cluster.service(holder)));
  const services = new Map(found.flatMap((service) => (service ? [[holderOf(service), service] as const] : [])));
  return leases.filter((lease) => !uses(services.get(lease.holder), lease, facts));
}

function uses(service: Service | undefined, lease: Lease, { config }: Facts): boolean {
  if (!service || lease.state === 'releasing') return false;
  const standing = standingOf(service, config);
  const shows = shownPorts(service).some((port) => portName(port) === portName(lease));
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
