import type { ClusterState } from '../allocator/cluster-state.js';
import type { Lease, LeaseView } from '../allocator/lease.js';
import { isHeld, lapsed, slotOf } from '../allocator/lease.js';
import { poolNamed } from '../allocator/pool.js';
import { portName } from '../allocator/ports.js';
import { COME_BACK_MS } from '../allocator/turn.js';
import { pacer } from '../clock.js';
import type { Cluster } from '../cluster.js';
import { messageOf } from '../errors.js';
import { isConflict } from '../kube/api-error.js';
import type { ServiceKey } from '../kube/service.js';
import { logError } from '../log.js';
import type { Drift, DriftReport } from './drift.js';
import { driftOf, findDrift, isBlockedByReservation } from './drift.js';
import { recordProblem } from './events.js';
import { reconcile } from './reconcile.js';
import type { ServiceState } from './result.js';

export interface SweepReport {
  /** What was repaired, or in a dry run would be. */
  repairs: { subject: string; action: string }[];
  failures: { subject: string; error: string }[];
  /** Services that are not served in full. */
  pending: { subject: ServiceKey; state: ServiceState }[];
  /** When to sweep again, if Services wait for the nodes' first reports. */
  requeueAfterMs?: number;
}

interface SweepOptions {
  dryRun?: boolean;
  signal?: AbortSignal;
  /** Called before any repair. */
  onFound?(found: DriftReport): void;
}

const DAY_MS = 86_400_000;
const AGENT_GRACE_MS = 30_000;

/** Repairs all drift. The lists only say where to look: each reconcile reads its Service again before it frees a port. */
export async function sweepCluster(
  cluster: Cluster,
  { dryRun = false, signal, onFound }: SweepOptions = {},
): Promise<SweepReport> {
  if (!dryRun) await cluster.config.getOrNone();
  const found = await findDrift(cluster, dryRun);
  onFound?.(found);
  const { configError, network, usedPorts } = found.state;
  if (configError && dryRun) throw configError;
  const report: SweepReport = { repairs: repairsIn(found, cluster.now()), failures: [], pending: [] };
  if (dryRun) return report;

  const attempt = async (subject: string, work: () => Promise<unknown>): Promise<void> => {
    try {
      await work();
    } catch (error) {
      if (isConflict(error)) return;
      logError(cluster.log, error, { subject });
      report.failures.push({ subject, error: messageOf(error) });
    }
  };
  for (const { subject, remove } of found.orphans) await attempt(subject, remove);

  const repairs: Promise<void>[] = [];
  const leaving = new Set(
    found.drifts
      .flatMap(({ plan }) => [
        ...plan.releasing,
        ...plan.changes.flatMap((change) => ('drop' in change ? change.drop : [])),
      ])
      .map(tenureOf),
  );
  const pace = pacer(cluster.clock);
  for (const listed of found.drifts) {
    if (signal?.aborted) break;
    await pace();
    // The Services before it may have taken the port that it saw free, or freed the one that it waits for.
    const competes = listed.plan.decision?.refusal !== undefined || takesLeases(listed);
    const drift = competes ? driftOf(await found.observed(listed.key), cluster.ledger.cached, cluster.now()) : listed;
    await new Promise<void>((startNext) => {
      // Leases are granted one Service at a time, which keeps the order of adoption. The other steps overlap.
      const work = async (): Promise<void> => {
        if (!takesLeases(drift) && !drift.plan.decision?.refusal) startNext();
        const state = await repairDrift(cluster, drift, leaving, startNext);
        if (state) report.pending.push({ subject: drift.key, state });
      };
      repairs.push(cluster.queue.run(() => attempt(drift.key, work).finally(startNext)));
    });
  }
  await Promise.all(repairs);
  // What had to be closed is closed. All else needs the config.
  if (configError) throw configError;

  // Any transaction also rebuilds damaged blocks.
  await cluster.ledger.transact((leases) => ({
    changes: expiredIn(leases, found.state, cluster.now()).map(lapsed),
    result: undefined,
  }));
  await cluster.ledger.dropEmptyBlocks();
  await cluster.usedPorts.dropAbandoned(network.nodes);
  report.requeueAfterMs = usedPorts.waitMs(cluster.now()) ?? usedPorts.names.nextChangeMs(cluster.now());
  for (const { subject, action } of report.repairs) cluster.log.info({ subject, action }, 'the sweep found drift');
  if (report.failures.length === 0 && !signal?.aborted) cluster.meter?.sweepSucceeded();
  return report;
}

function takesLeases({ plan }: Drift): boolean {
  return plan.decision !== undefined && plan.changes.length > 0;
}

function tenureOf(lease: Lease): string {
  return `${slotOf(lease)} ${lease.holder}`;
}

/** Whether a Service with a problem and nothing to do could still gain by a reconcile. */
function isWorthAnotherTry({ plan, problems }: Drift, leaving: Set<string>): boolean {
  const { managedHere, frozenIngress, decision } = plan;
  if (!managedHere || frozenIngress || problems.length === 0) return false;
  if (problems.some((problem) => problem !== decision?.refusal)) return true;
  return isBlockedByReservation(plan) || (decision?.blockers ?? []).some((lease) => leaving.has(tenureOf(lease)));
}

/** Returns the Service's state if it is still pending. */
async function repairDrift(
  cluster: Cluster,
  drift: Drift,
  leaving: Set<string>,
  onLeased: () => void,
): Promise<ServiceState | undefined> {
  const { key, service, plan, actions, problems, overlaps, unannounced } = drift;
  if (actions.length > 0 || isWorthAnotherTry(drift, leaving)) {
    const cause = `the sweep found that it needs: ${actions.join(', ') || 'another try'}`;
    const { state } = await reconcile(cluster, key, { cause, everyDataPlane: true, onLeased });
    if (state !== 'delegated') return state === 'refused' || state === 'faulty' ? state : undefined;
  }
  if (!service || (cluster.agent && !plan.managedHere)) return undefined;
  // An agent may be away, so the replicas report the problems of its Services, once it has had time to serve them.
  const age = cluster.now() - Date.parse(service.metadata.creationTimestamp ?? '');
  const due = problems.filter(({ code }) => code !== 'no-agent' || age > AGENT_GRACE_MS);
  for (const problem of [...due, ...overlaps, ...unannounced]) await recordProblem(cluster, service, problem);
  if (problems.length === 0 || plan.frozenIngress?.length) return undefined;
  return plan.managedHere ? 'refused' : 'delegated';
}

function expiredIn(leases: LeaseView, { config, usedPorts }: ClusterState, now: number): Lease[] {
  return leases.all().filter((lease) => {
    if (lease.state !== 'remembered') return !isHeld(lease, now);
    const { rememberForMs = DAY_MS, holdForMs = 0 } = poolNamed(config, lease.pool) ?? {};
    const isAwaited = usedPorts.waiters.at(lease.pool, lease).length > 0;
    return now - lease.since >= Math.max(rememberForMs, holdForMs, isAwaited ? COME_BACK_MS : 0);
  });
}

function repairsIn({ drifts, orphans, leases, state }: DriftReport, now: number): SweepReport['repairs'] {
  const drifted = new Set(drifts.map(({ key }) => key));
  return [
    ...leases.blocks.flatMap(({ name, fault }) =>
      fault?.kind === 'damaged' ? { subject: name, action: 'set aside and rebuild' } : [],
    ),
    ...drifts.flatMap(({ key, actions }) => (actions.length > 0 ? { subject: key, action: actions.join(', ') } : [])),
    ...orphans.map(({ subject }) => ({ subject, action: 'delete orphaned helper' })),
    ...expiredIn(leases, state, now)
      .filter((lease) => !drifted.has(lease.holder))
      .map((lease) => ({ subject: lease.holder, action: `drop expired ${lease.state} ${portName(lease)}` })),
  ];
}
