import PQueue from 'p-queue';
import type { Lease, LeaseView } from '../allocator/lease.js';
import { isHeld } from '../allocator/lease.js';
import type { Config } from '../allocator/pool.js';
import { poolNamed } from '../allocator/pool.js';
import { portName } from '../allocator/ports.js';
import type { Cluster } from '../cluster.js';
import { removeCompanion } from '../dataplanes/companion.js';
import { messageOf } from '../errors.js';
import { isConflict } from '../kube/api-error.js';
import { pathOf } from '../kube/paths.js';
import { keyOf } from '../kube/service.js';
import type { DriftReport, Finding } from './drift.js';
import { findDrift } from './drift.js';
import { recordEvent } from './events.js';
import type { Outcome } from './reconcile.js';
import { reconcile } from './reconcile.js';

export interface SweepReport {
  /** What was mended, or in a dry run would be. */
  repairs: { subject: string; action: string }[];
  failures: { subject: string; error: string }[];
  /** Services that are not served in full. */
  pending: { subject: string; state: Outcome['state'] }[];
}

const DAY_MS = 86_400_000;
const AGENT_GRACE_MS = 30_000;

/** Mends every difference. The lists only say where to look: each sync reads its own Service afresh before it frees anything. */
export async function sweepCluster(
  cluster: Cluster,
  { dryRun = false, signal }: { dryRun?: boolean; signal?: AbortSignal } = {},
): Promise<SweepReport> {
  if (!dryRun) await cluster.config.get();
  const found = await findDrift(cluster);
  const report: SweepReport = { repairs: repairsIn(found), failures: [], pending: [] };
  if (dryRun) return report;

  const attempt = async (subject: string, work: () => Promise<unknown>): Promise<void> => {
    try {
      await work();
    } catch (error) {
      if (!isConflict(error)) report.failures.push({ subject, error: messageOf(error) });
    }
  };
  const { api, namespace, ledger } = cluster;
  for (const companion of found.strays.companions)
    await attempt(keyOf(companion), () => removeCompanion(api, companion));
  for (const daemonSet of found.strays.daemonSets) {
    const { name } = daemonSet.metadata;
    await attempt(`${namespace}/${name}`, () => api.delete(pathOf('DaemonSet', namespace, name), daemonSet));
  }

  const queue = new PQueue({ concurrency: 16 });
  for (const finding of found.findings) {
    if (signal?.aborted) break;
    await new Promise<void>((next) => {
      // Claims are settled one by one, so that the order of adoption holds. The rest of each sync overlaps.
      const claims = finding.intent.decision !== undefined && finding.intent.changes.length > 0;
      const work = async (): Promise<void> => {
        if (!claims) next();
        const state = await mend(cluster, finding, next);
        if (state) report.pending.push({ subject: finding.holder, state });
      };
      void queue.add(() => attempt(finding.holder, work).finally(next));
    });
  }
  await queue.onIdle();

  // Any transaction also rebuilds damaged blocks.
  await ledger.transact((leases) => ({
    changes: expiredIn(leases, found.state.config).map((drop) => ({ drop })),
    result: undefined,
  }));
  if (report.failures.length === 0 && !signal?.aborted) cluster.meter?.sweepSucceeded();
  return report;
}

/** Gives the Service's state if it is still pending. */
async function mend(cluster: Cluster, finding: Finding, onLeased: () => void): Promise<Outcome['state'] | undefined> {
  const { holder, service, intent, differences, troubles } = finding;
  if (intent.managedHere || differences.length > 0) {
    const { state } = await reconcile(cluster, holder, { onLeased });
    if (state !== 'delegated') return state === 'refused' || state === 'faulty' ? state : undefined;
  }
  if (!service || troubles.length === 0 || cluster.agent) return undefined;
  const age = Date.now() - Date.parse(service.metadata.creationTimestamp ?? '');
  if (age > AGENT_GRACE_MS || intent.decision?.kind !== 'granted') {
    for (const trouble of troubles) await recordEvent(cluster, service, trouble);
  }
  return intent.decision?.kind === 'stranded' ? undefined : 'delegated';
}

function expiredIn(leases: LeaseView, config: Config): Lease[] {
  const now = Date.now();
  return leases.all().filter((lease) => {
    if (lease.state !== 'remembered') return !isHeld(lease, now);
    return now - lease.since >= (poolNamed(config, lease.pool)?.rememberForMs ?? DAY_MS);
  });
}

function repairsIn({ findings, strays, leases, state }: DriftReport): SweepReport['repairs'] {
  const bindsAgain = new Set(findings.map((finding) => finding.holder));
  return [
    ...leases.blocks.flatMap(({ name, fault }) =>
      fault?.kind === 'damaged' ? { subject: name, action: 'set aside and rebuild' } : [],
    ),
    ...findings.flatMap(({ holder, differences }) =>
      differences.length > 0 ? { subject: holder, action: differences.join(', ') } : [],
    ),
    ...[...strays.companions, ...strays.daemonSets].map(({ metadata }) => ({
      subject: `${metadata.namespace}/${metadata.name}`,
      action: 'delete orphaned helper',
    })),
    ...expiredIn(leases, state.config)
      .filter((lease) => !bindsAgain.has(lease.holder))
      .map((lease) => ({ subject: lease.holder, action: `drop expired ${lease.state} ${portName(lease)}` })),
  ];
}
