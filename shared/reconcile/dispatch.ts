import PQueue from 'p-queue';
import type { Cluster } from '../cluster.js';
import { helperName, helperNameIn, ownerOfHelper } from '../dataplanes/helpers.js';
import { ApiError } from '../kube/api-error.js';
import { coalesced } from '../kube/cached.js';
import type { Service } from '../kube/objects.js';
import { isCompanion } from '../kube/service.js';
import type { Targets } from '../triggers/targets.js';
import { reconcile } from './reconcile.js';
import { type SweepReport, sweepCluster } from './sweep.js';

const sweeps = new WeakMap<Cluster, () => Promise<SweepReport>>();

/** However many calls ask for a sweep, one runs at a time. It fails if any Service could not be repaired. */
export async function sweepOnce(cluster: Cluster): Promise<SweepReport> {
  const sweep = sweeps.get(cluster) ?? coalesced(() => sweepCluster(cluster));
  sweeps.set(cluster, sweep);
  const report = await sweep();
  const [failure] = report.failures;
  if (failure)
    throw new ApiError(
      503,
      `the sweep failed for ${report.failures.length}, first ${failure.subject}: ${failure.error}`,
    );
  return report;
}

/** Reconciles each Service that an event names, and finishes before it returns. */
export async function dispatch(cluster: Cluster, targets: Targets): Promise<void> {
  const owners = await Promise.all(targets.helpers.map((name) => ownersOf(cluster, name)));
  const named = await Promise.all(targets.services.map((holder) => servicesBehind(cluster, holder)));
  const queue = new PQueue({ concurrency: 16 });
  const holders = [...new Set([...named, ...owners].flat())];
  const outcomes = await Promise.allSettled(
    holders.map((holder) => queue.add(() => reconcile(cluster, holder, { cause: 'an event named it' }))),
  );
  const freed = outcomes.some((outcome) => outcome.status === 'fulfilled' && outcome.value.freed);
  // With no watch, only a sweep can find the Services that wait for a port.
  if (targets.everything || freed) await sweepOnce(cluster);
  for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
}

/** An event about a companion counts as one about its Service. */
async function servicesBehind(cluster: Cluster, holder: string): Promise<string[]> {
  const name = helperNameIn(holder.slice(holder.indexOf('/') + 1));
  if (!name) return [holder];
  const service = await cluster.service(holder);
  const owners = await ownersOf(cluster, name, service);
  return service && isCompanion(service) ? owners : [holder, ...owners];
}

/** Without the helper object, its Service is found in the ledger: a helper's name follows from its Service's. */
async function ownersOf(cluster: Cluster, name: string, helper?: Service): Promise<string[]> {
  const owner = helper && ownerOfHelper(helper);
  if (owner) return [owner];
  const stem = name.slice('portlease-'.length, -13);
  const holders = (await cluster.ledger.read())
    .all()
    .flatMap(({ holder, state }) => (state !== 'remembered' && holder.includes(`/${stem}`) ? holder : []));
  return [...new Set(holders)].filter((holder) => helperName(holder) === name);
}
