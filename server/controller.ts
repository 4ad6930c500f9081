import { setMaxListeners } from 'node:events';
import { ROUTER_REQUEST_LABEL } from '../shared/announce/mapping.js';
import type { Output } from '../shared/announce/outputs.js';
import { PUBLISHED_LABEL, serviceOfOutput } from '../shared/announce/outputs.js';
import type { Cluster } from '../shared/cluster.js';
import { CONFIG_NAME } from '../shared/config/source.js';
import { ownerOfHelper } from '../shared/dataplanes/helpers.js';
import { digest } from '../shared/digest.js';
import { messageOf } from '../shared/errors.js';
import { hasCode } from '../shared/kube/api-error.js';
import { serviceOfSlice } from '../shared/kube/endpoint-slices.js';
import { LOAD_BALANCERS, OTHER_SERVICES } from '../shared/kube/list-services.js';
import { summarizeNode } from '../shared/kube/network.js';
import type { EndpointSlice, KubeObject, Service } from '../shared/kube/objects.js';
import type { Path } from '../shared/kube/paths.js';
import { pathOf } from '../shared/kube/paths.js';
import type { ServiceKey } from '../shared/kube/service.js';
import { isCompanion, keyOf } from '../shared/kube/service.js';
import type { Watcher } from '../shared/kube/watch.js';
import { watch } from '../shared/kube/watch.js';
import { logError } from '../shared/log.js';
import type { DriftReport } from '../shared/reconcile/drift.js';
import { reconcile } from '../shared/reconcile/reconcile.js';
import type { ServiceState } from '../shared/reconcile/result.js';
import { sweepCluster } from '../shared/reconcile/sweep.js';
import { summarizeRecord, USED_PORTS_LABEL } from '../shared/used-ports/record.js';
import { externalIpsUser, podUser, UNFINISHED_PODS } from '../shared/used-ports/scan.js';
import { WAITING_RECORD } from '../shared/used-ports/waiting.js';
import { WorkQueue } from './queue.js';
import { pause } from './waiting.js';

const SWEEP = 'sweep';
const FORBIDDEN_RETRY_MS = 600_000;

/** Watches the cluster, and queues a reconcile or a sweep for each change. */
export class Controller {
  /** The Services that are not served in full. */
  readonly pending = new Map<ServiceKey, ServiceState>();
  /** What portlease last read from each node, pod and Service that a sweep depends on. */
  private readonly summaries = new Map<string, string>();
  /** The Services that need a reconcile when their endpoints change. */
  private readonly followers = new Set<ServiceKey>();
  /** The Services that may have a ConfigMap, a DNSEndpoint or a request to the router. The sweep finds any others. */
  private readonly announcers = new Set<ServiceKey>();
  private readonly preferring = new Set<ServiceKey>();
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
    const { api, namespace, log, dataPlanes, usedPorts } = this.cluster;
    const queue = new WorkQueue(
      (key, cause) => (key === SWEEP ? this.runSweep(cause, signal) : this.runReconcile(key, cause)),
      (key, error) => logError(log, error, { subject: key }),
    );
    this.queue = queue;
    // Each watch listens to it, and Node would warn of a leak past ten.
    setMaxListeners(0, signal);
    const follow = <T>(
      path: Path<T>,
      query: Record<string, string>,
      onEvent: Watcher<T>['onEvent'],
      mayBeForbidden = false,
    ): Promise<void> => {
      const onError = (error: unknown): void | Promise<void> => {
        if (mayBeForbidden && hasCode(error, 403)) return pause(FORBIDDEN_RETRY_MS, signal);
        log.warn({ path, error: messageOf(error) }, 'the watch failed, and restarts');
      };
      return watch(api, { path, query, onEvent, onError, onStart: () => this.sweep('a watch started') }, signal);
    };
    const config = { fieldSelector: `metadata.name=${CONFIG_NAME}` };
    const timer = setInterval(() => this.sweep('it is due'), this.sweepSeconds * 1000);
    await Promise.all([
      follow(pathOf('Service'), LOAD_BALANCERS, (service, deleted) => this.onService(service, deleted)),
      follow(pathOf('Node'), {}, (node, deleted) =>
        this.sweepOnChange(node, summarizeNode(node), deleted, 'a node changed'),
      ),
      follow(pathOf('Pod'), UNFINISHED_PODS, (pod, deleted) =>
        this.sweepOnChange(pod, podUser(pod, namespace), deleted, 'host ports changed'),
      ),
      follow(pathOf('EndpointSlice'), {}, (slice) => this.onEndpoints(slice)),
      follow(pathOf('Service'), OTHER_SERVICES, (service, deleted) => this.onExternalIps(service, deleted)),
      follow(pathOf('ConfigMap', namespace), { labelSelector: USED_PORTS_LABEL }, (record, deleted) => {
        usedPorts.forget();
        if (record.metadata.name === WAITING_RECORD) this.sweep('the waiting Services changed');
        this.sweepOnChange(record, summarizeRecord(record), deleted, 'the used ports or the mappings changed');
      }),
      follow(pathOf('ConfigMap', namespace), { labelSelector: ROUTER_REQUEST_LABEL }, (request) =>
        this.onOutput(request),
      ),
      // An installation may leave out the right to other namespaces' ConfigMaps.
      follow(pathOf('ConfigMap'), { labelSelector: PUBLISHED_LABEL }, (published) => this.onOutput(published), true),
      follow(pathOf('ConfigMap', namespace), config, () => this.sweep('the config changed')),
      ...dataPlanes
        .flatMap((plane) => plane.watches ?? [])
        .map(({ path, query }) => follow<KubeObject>(path, query, (helper) => this.onHelper(helper))),
    ]);
    clearInterval(timer);
    await queue.stop();
    this.pending.clear();
    this.followers.clear();
    this.announcers.clear();
  }

  private onService(service: Service, deleted: boolean): void {
    if (isCompanion(service) || ownerOfHelper(service)) this.onHelper(service);
    // Anyone can name and annotate a Service like a helper, so only the class exempts one.
    if (!isCompanion(service)) this.enqueue(keyOf(service), 'the Service changed');
    this.onExternalIps(service, deleted);
  }

  private onEndpoints(slice: EndpointSlice): void {
    const key = ownerOfHelper(slice) ?? serviceOfSlice(slice);
    if (this.followers.has(key)) this.enqueue(key, 'its endpoints changed');
  }

  /** Its endpoints may have changed after they were read and before now, so a new follower is reconciled once more. */
  private addFollower(key: ServiceKey): void {
    if (!this.followers.has(key)) this.enqueue(key, 'its endpoints are followed from now on');
    this.followers.add(key);
  }

  private onExternalIps(service: Service, deleted: boolean): void {
    this.sweepOnChange(service, externalIpsUser(service), deleted, 'externalIPs changed');
  }

  private onOutput(output: Output): void {
    const key = serviceOfOutput(output);
    if (!key) return;
    this.announcers.add(key);
    this.enqueue(key, 'what it announces changed');
  }

  private onHelper(helper: KubeObject): void {
    const owner = ownerOfHelper(helper);
    if (owner) this.enqueue(owner, 'its helper changed');
    else this.sweep('a helper names no Service');
  }

  /** Most events, such as a node's heartbeat, change nothing that portlease reads. No summary means nothing to read. */
  private sweepOnChange({ metadata }: KubeObject, summary: object | undefined, deleted: boolean, cause: string): void {
    const uid = metadata.uid ?? '';
    const text = summary ? digest(JSON.stringify(summary), 16) : undefined;
    if (text !== this.summaries.get(uid) || (text && deleted)) this.sweep(cause);
    if (text && !deleted) this.summaries.set(uid, text);
    else this.summaries.delete(uid);
  }

  private async runReconcile(key: ServiceKey, cause: string): Promise<number | undefined> {
    const hasNoOutputs = !this.announcers.has(key);
    const { state, freed, prefersOthers, followsEndpoints, announces, requeueAfterMs } = await this.cluster.queue.run(
      () => reconcile(this.cluster, key, { cause, hasNoOutputs }),
    );
    if (announces) this.announcers.add(key);
    else if (!hasNoOutputs) this.announcers.delete(key);
    if (followsEndpoints) this.addFollower(key);
    else this.followers.delete(key);
    if (state === 'refused' || state === 'faulty') this.pending.set(key, state);
    else this.pending.delete(key);
    if (prefersOthers) this.preferring.add(key);
    else this.preferring.delete(key);
    // The ports of a deleted Service may have been freed by another process.
    if (freed || state === 'unserved') {
      for (const [waiting, why] of this.pending)
        if (why === 'refused' && waiting !== key) this.enqueue(waiting, 'a port was freed');
      const { usedPorts } = await this.cluster.state({ evenIfBroken: true });
      for (const waiting of [...this.preferring, ...usedPorts.waiters.all.map(({ holder }) => holder)])
        if (waiting !== key) this.enqueue(waiting, 'a port was freed');
    }
    return requeueAfterMs;
  }

  private async runSweep(cause: string, signal: AbortSignal): Promise<number | undefined> {
    this.cluster.log.debug({ reason: cause }, 'sweeping');
    const onFound = ({ followers, announcers }: DriftReport): void => {
      for (const key of followers) this.addFollower(key);
      for (const key of announcers) this.announcers.add(key);
    };
    const before = new Set(this.pending.keys());
    const { failures, pending, requeueAfterMs } = await sweepCluster(this.cluster, { signal, onFound });
    for (const { subject, state } of pending) {
      this.pending.set(subject, state);
      before.delete(subject);
    }
    // A Service that the sweep found served may have been refused since, so a reconcile confirms it.
    for (const key of before) this.enqueue(key, 'it may no longer be pending');
    if (failures.length > 0) throw new Error(`the sweep could not repair ${failures.length}, and will run again`);
    return requeueAfterMs;
  }
}
