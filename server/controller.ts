import type { Cluster } from '../shared/cluster.js';
import { CONFIG_NAME } from '../shared/config/source.js';
import { ownerOfHelper } from '../shared/dataplanes/helpers.js';
import { messageOf } from '../shared/errors.js';
import { LOAD_BALANCERS } from '../shared/kube/list-services.js';
import { summarizeNode } from '../shared/kube/network.js';
import type { KubeNode, KubeObject, Service } from '../shared/kube/objects.js';
import type { Path } from '../shared/kube/paths.js';
import { pathOf } from '../shared/kube/paths.js';
import type { ServiceKey } from '../shared/kube/service.js';
import { isCompanion, keyOf } from '../shared/kube/service.js';
import type { Watcher } from '../shared/kube/watch.js';
import { watch } from '../shared/kube/watch.js';
import { logError } from '../shared/log.js';
import { reconcile } from '../shared/reconcile/reconcile.js';
import type { ServiceState } from '../shared/reconcile/result.js';
import { sweepCluster } from '../shared/reconcile/sweep.js';
import { WorkQueue } from './queue.js';

const SWEEP = 'sweep';

/** Watches the cluster, and queues a reconcile or a sweep for each change. */
export class Controller {
  /** The Services that are not served in full. */
  readonly pending = new Map<ServiceKey, ServiceState>();
  private readonly nodes = new Map<string, string>();
  private queue?: WorkQueue;

  constructor(
    private readonly cluster: Cluster,
    private readonly sweepSeconds: number,
  ) {}

  enqueue(key: ServiceKey, cause = 'its forwarding changed'): void {
    this.queue?.add(key, cause);
  }

  sweep(cause: string): void {
    this.queue?.add(SWEEP, cause);
  }

  async run(signal: AbortSignal): Promise<void> {
    const { api, namespace, log, dataPlanes } = this.cluster;
    const queue = new WorkQueue(
      (key, cause) => (key === SWEEP ? this.runSweep(cause, signal) : this.runReconcile(key, cause)),
      (key, error) => logError(log, error, { subject: key }),
    );
    this.queue = queue;
    const follow = <T>(path: Path<T>, query: Record<string, string>, onEvent: Watcher<T>['onEvent']): Promise<void> => {
      const onError = (error: unknown): void =>
        log.warn({ path, error: messageOf(error) }, 'the watch failed, and restarts');
      return watch(api, { path, query, onEvent, onError, onStart: () => this.sweep('a watch started') }, signal);
    };
    const config = { fieldSelector: `metadata.name=${CONFIG_NAME}` };
    const timer = setInterval(() => this.sweep('it is due'), this.sweepSeconds * 1000);
    await Promise.all([
      follow(pathOf('Service'), LOAD_BALANCERS, (service) => this.onService(service)),
      follow(pathOf('Node'), {}, (node, deleted) => this.onNode(node, deleted)),
      follow(pathOf('ConfigMap', namespace), config, () => this.sweep('the config changed')),
      ...dataPlanes
        .flatMap((plane) => plane.watches ?? [])
        .map(({ path, query }) => follow<KubeObject>(path, query, (helper) => this.onHelper(helper))),
    ]);
    clearInterval(timer);
    await queue.stop();
    this.pending.clear();
  }

  private onService(service: Service): void {
    if (isCompanion(service) || ownerOfHelper(service)) this.onHelper(service);
    else this.enqueue(keyOf(service), 'the Service changed');
  }

  private onHelper(helper: KubeObject): void {
    const owner = ownerOfHelper(helper);
    if (owner) this.enqueue(owner, 'its helper changed');
    else this.sweep('a helper names no Service');
  }

  /** Most node events are heartbeats, which change nothing that portlease reads. */
  private onNode(node: KubeNode, deleted: boolean): void {
    const { name } = node.metadata;
    const summary = JSON.stringify(summarizeNode(node));
    if (deleted || this.nodes.get(name) !== summary) this.sweep('a node changed');
    if (deleted) this.nodes.delete(name);
    else this.nodes.set(name, summary);
  }

  private async runReconcile(key: ServiceKey, cause: string): Promise<number | undefined> {
    const { state, freed, requeueAfterMs } = await reconcile(this.cluster, key, { cause });
    if (state === 'refused' || state === 'faulty') this.pending.set(key, state);
    else this.pending.delete(key);
    // The ports of a deleted Service may have been freed by another process.
    if (freed || state === 'unserved') {
      for (const [waiting, why] of this.pending)
        if (why === 'refused' && waiting !== key) this.enqueue(waiting, 'a port was freed');
    }
    return requeueAfterMs;
  }

  private async runSweep(cause: string, signal: AbortSignal): Promise<undefined> {
    this.cluster.log.debug({ reason: cause }, 'sweeping');
    const before = new Set(this.pending.keys());
    const { failures, pending } = await sweepCluster(this.cluster, { signal });
    for (const { subject, state } of pending) {
      this.pending.set(subject, state);
      before.delete(subject);
    }
    // A Service that the sweep found served may have been refused since, so a reconcile confirms it.
    for (const key of before) this.enqueue(key, 'it may no longer be pending');
    if (failures.length > 0) throw new Error(`the sweep could not repair ${failures.length}, and will run again`);
  }
}
