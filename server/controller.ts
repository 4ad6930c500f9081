import type { Cluster } from '../shared/cluster.js';
import { CONFIG_NAME } from '../shared/config/source.js';
import { HELPER_LABEL, helperNameIn, ownerOfHelper } from '../shared/dataplanes/helpers.js';
import { messageOf } from '../shared/errors.js';
import type { KubeObject } from '../shared/kube/api.js';
import { LOAD_BALANCERS } from '../shared/kube/list-services.js';
import type { NodeObject } from '../shared/kube/network.js';
import { summarizeNode } from '../shared/kube/network.js';
import { pathOf } from '../shared/kube/paths.js';
import type { Service } from '../shared/kube/service.js';
import { isCompanion, keyOf } from '../shared/kube/service.js';
import { watch } from '../shared/kube/watch.js';
import type { Outcome } from '../shared/reconcile/reconcile.js';
import { reconcile } from '../shared/reconcile/reconcile.js';
import { sweepCluster } from '../shared/reconcile/sweep.js';
import { RetryQueue } from './queue.js';

const SWEEP = 'sweep';

/** Stands in for an event system: watches the cluster, and calls the sync and the sweep. */
export class Controller {
  readonly pending = new Map<string, Outcome['state']>();
  private readonly nodes = new Map<string, string>();
  private queue?: RetryQueue;

  constructor(
    private readonly cluster: Cluster,
    private readonly sweepSeconds: number,
  ) {}

  sync(holder: string): void {
    this.queue?.add(holder);
  }

  sweep(): void {
    this.queue?.add(SWEEP);
  }

  async run(signal: AbortSignal): Promise<void> {
    const { api, namespace, log } = this.cluster;
    const queue = new RetryQueue(
      (key) => (key === SWEEP ? this.sweepNow(signal) : this.syncNow(key)),
      (key, error) => log.error({ subject: key }, messageOf(error)),
    );
    this.queue = queue;
    const follow = <T>(
      path: string,
      query: Record<string, string>,
      onEvent: (object: T, deleted: boolean) => void,
    ): Promise<void> => {
      const onError = (error: unknown): void =>
        log.warn({ path, error: messageOf(error) }, 'the watch broke, and starts again');
      return watch(api, { path, query, onEvent, onError, onStart: () => this.sweep() }, signal);
    };
    const helpers = { labelSelector: HELPER_LABEL };
    const timer = setInterval(() => this.sweep(), this.sweepSeconds * 1000);
    await Promise.all([
      follow<Service>(pathOf('Service'), LOAD_BALANCERS, (service) => this.onService(service)),
      follow<NodeObject>(pathOf('Node'), {}, (node, deleted) => this.onNode(node, deleted)),
      follow(pathOf('ConfigMap', namespace), { fieldSelector: `metadata.name=${CONFIG_NAME}` }, () => this.sweep()),
      follow<KubeObject>(pathOf('DaemonSet', namespace), helpers, (helper) => this.onHelper(helper)),
      follow<KubeObject>(pathOf('Pod', namespace), helpers, (helper) => this.onHelper(helper)),
    ]);
    clearInterval(timer);
    await queue.stop();
    this.pending.clear();
  }

  private onService(service: Service): void {
    if (isCompanion(service) || (helperNameIn(service.metadata.name) && ownerOfHelper(service))) this.onHelper(service);
    else this.sync(keyOf(service));
  }

  private onHelper(helper: KubeObject): void {
    const owner = ownerOfHelper(helper);
    if (owner) this.sync(owner);
    else this.sweep();
  }

  /** Most node events are heartbeats. */
  private onNode(node: NodeObject, deleted: boolean): void {
    const { name } = node.metadata;
    const summary = JSON.stringify(summarizeNode(node));
    if (deleted || this.nodes.get(name) !== summary) this.sweep();
    if (deleted) this.nodes.delete(name);
    else this.nodes.set(name, summary);
  }

  private async syncNow(holder: string): Promise<void> {
    const { state, freed } = await reconcile(this.cluster, holder);
    if (state === 'refused' || state === 'faulty') this.pending.set(holder, state);
    else this.pending.delete(holder);
    // Another process may have done the freeing.
    if (freed || state === 'unserved') {
      for (const [waiting, why] of this.pending) if (why === 'refused' && waiting !== holder) this.sync(waiting);
    }
  }

  private async sweepNow(signal: AbortSignal): Promise<void> {
    const { log } = this.cluster;
    const before = new Set(this.pending.keys());
    const { repairs, failures, pending } = await sweepCluster(this.cluster, { signal });
    for (const { subject, action } of repairs) log.info({ subject }, action);
    for (const { subject, error } of failures) log.error({ subject }, error);
    // One that the sweep found well may have been refused since, so it is looked at again and not just forgotten.
    for (const { subject, state } of pending) {
      this.pending.set(subject, state);
      before.delete(subject);
    }
    for (const holder of before) this.sync(holder);
    if (failures.length > 0) throw new Error(`the sweep could not mend ${failures.length}, and will run again`);
  }
}
