import PQueue from 'p-queue';
import type { Cluster } from '../cluster.js';
import { helperName, helperNameIn, ownerOfHelper } from '../dataplanes/helpers.js';
import type { KubeObject } from '../kube/api.js';
import { ApiError } from '../kube/api-error.js';
import { coalesced } from '../kube/cached.js';
import { pathOf } from '../kube/paths.js';
import type { Service } from '../kube/service.js';
import { isCompanion } from '../kube/service.js';
import type { Targets } from '../triggers/subjects.js';
import { reconcile } from './reconcile.js';
import { type SweepReport, sweepCluster } from './sweep.js';

const sweeps = new WeakMap<Cluster, () => Promise<SweepReport>>();

/** However many calls ask for a sweep, one runs at a time. It fails if any Service could not be mended. */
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

/** Looks at each Service that an event names, and finishes before it returns. */
export async function dispatch(cluster: Cluster, targets: Targets): Promise<void> {
  const owners = await Promise.all(targets.helpers.map((name) => ownersOf(cluster, name)));
  const named = await Promise.all(targets.services.map((holder) => servicesBehind(cluster, holder)));
  const queue = new PQueue({ concurrency: 16 });
  const holders = [...new Set([...named, ...owners].flat())];
  const outcomes = await Promise.allSettled(holders.map((holder) => queue.add(() => reconcile(cluster, holder))));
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

/** A deleted helper can't say whose it was, but its name follows from a holder in the ledger. */
async function ownersOf(cluster: Cluster, name: string, helper?: Service): Promise<string[]> {
  const object = helper ?? (await cluster.api.get<KubeObject>(pathOf('DaemonSet', cluster.namespace, name)));
  const owner = object && ownerOfHelper(object);
  if (owner) return [owner];
  const stem = name.slice('portlease-'.length, -13);
  const holders = (await cluster.ledger.read())
    .all()
    .flatMap(({ holder, state }) => (state === 'bound' && holder.includes(`/${stem}`) ? holder : []));
  return [...new Set(holders)].filter((holder) => helperName(holder) === name);
}
