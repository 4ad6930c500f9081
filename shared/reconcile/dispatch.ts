import type { Cluster } from '../cluster.js';
import { ConfigError } from '../config/parse.js';
import { helperName, helperNameIn, ownerOfHelper } from '../dataplanes/helpers.js';
import { ApiError } from '../kube/api-error.js';
import { coalesced } from '../kube/cached.js';
import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { isCompanion, splitKey } from '../kube/service.js';
import { logError } from '../log.js';
import type { Targets } from '../triggers/targets.js';
import { reconcile } from './reconcile.js';
import type { SweepReport } from './sweep.js';
import { sweepCluster } from './sweep.js';

/** One sweep costs less than a reconcile for each of more names than this. */
const MAX_NAMES = 100;

const sweeps = new WeakMap<Cluster, () => Promise<SweepReport>>();

/** However many calls ask for a sweep, one runs at a time. */
function sharedSweep(cluster: Cluster): Promise<SweepReport> {
  const sweep = sweeps.get(cluster) ?? coalesced(() => sweepCluster(cluster));
  sweeps.set(cluster, sweep);
  return sweep();
}

/** Fails if any Service could not be repaired. */
export async function sweepOnce(cluster: Cluster): Promise<SweepReport> {
  const report = await sharedSweep(cluster);
  const [failure] = report.failures;
  if (failure)
    throw new ApiError(
      503,
      `the sweep failed for ${report.failures.length}, first ${failure.subject}: ${failure.error}`,
    );
  return report;
}

/** Reconciles each Service that an event names, and finishes before it returns. */
export async function dispatch(cluster: Cluster, { services, helpers, everything }: Targets): Promise<void> {
  const count = services.length + helpers.length;
  if (count > MAX_NAMES) return sweepAfterEvent(cluster);
  const { queue } = cluster;
  queue.checkRoom(count);
  const named = await Promise.all([
    ...helpers.map((name) => queue.run(() => ownersOf(cluster, name))),
    ...services.map((key) => servicesBehind(cluster, key)),
  ]);
  const results = await Promise.allSettled(
    [...new Set(named.flat())].map((key) => queue.run(() => reconcile(cluster, key, { cause: 'an event named it' }))),
  );
  // With no watch, only a sweep can find the Services that wait for a port.
  if (everything || results.some((result) => result.status === 'fulfilled' && result.value.freed))
    await sweepAfterEvent(cluster);
  for (const result of results) if (result.status === 'rejected') throw result.reason;
}

/** A Service that the sweep can't repair is no reason to send this event again: the next sweep retries it. */
async function sweepAfterEvent(cluster: Cluster): Promise<void> {
  await sharedSweep(cluster).catch((error: unknown) => {
    if (!(error instanceof ConfigError)) throw error;
    logError(cluster.log, error);
  });
}

/** An event about a companion counts as one about its Service. */
async function servicesBehind(cluster: Cluster, key: ServiceKey): Promise<ServiceKey[]> {
  const name = helperNameIn(splitKey(key).name);
  if (!name) return [key];
  return cluster.queue.run(async () => {
    const service = await cluster.service(key);
    const owners = await ownersOf(cluster, name, service);
    return service && isCompanion(service) ? owners : [key, ...owners];
  });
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
