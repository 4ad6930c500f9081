import { setMaxListeners } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import { ownerOfHelper } from '../shared/annotations/helper-objects.js';
import { ASSIGNED_PORTS } from '../shared/annotations/names.js';
import { externalPortsOf, trimmed } from '../shared/cluster/trim.js';
import { requestsForHelper } from '../shared/dataplanes/helpers.js';
import type { ReconcileRequests, Watch } from '../shared/kube/declared-watch.js';
import { declareWatch } from '../shared/kube/declared-watch.js';
import { serviceOfSlice } from '../shared/kube/endpoint-slices.js';
import type { EndpointSlice, Service } from '../shared/kube/objects.js';
import { pathOf } from '../shared/kube/paths.js';
import type { ServiceKey } from '../shared/kube/service.js';
import { annotationOf, ingressOf, isServiceKey, keyOf } from '../shared/kube/service.js';
import { isCompanion } from '../shared/model/classes.js';
import { serviceOfHolder } from '../shared/model/lease.js';
import type { Config } from '../shared/model/pool.js';
import type { Output } from '../shared/outputs/output.js';
import { serviceOfOutput } from '../shared/outputs/store.js';
import type { Parts } from '../shared/portlease.js';
import { awaitedIn } from '../shared/reconcile/outcome.js';
import type { TaskOptions } from '../shared/reconcile/queue.js';
import type { ServiceState } from '../shared/reconcile/result.js';
import type { DriftReport } from '../shared/sweep/listing.js';
import type { Task } from '../shared/sweep/sweep.js';
import { delay, pacer } from '../shared/util/clock.js';
import { logError } from '../shared/util/log.js';
import { WaitingServices } from './waiting-services.js';
import type { Watches, WatchListener } from './watches.js';

const SWEEP = 'sweep';
const RETRY_WAITING = 'the waiting Services';

const MAX_SWEEP_PAUSE_MS = 10_000;

/** Queues a reconcile or a sweep for each change. */
export class Controller implements WatchListener {
  /** The Services that are not served in full. */
  readonly pending = new Map<ServiceKey, ServiceState>();
  /** The Services that need a reconcile when their endpoints change. */
  private readonly followers = new Set<ServiceKey>();
  /** The Services that may have an output. The sweep finds any others. */
  private readonly announcers = new Set<ServiceKey>();
  private readonly waiting = new WaitingServices();
  /** A tenant can start sweeps, so they get at most a third of the time. */
  private nextSweepAt = 0;
  private sweptConfig?: Config;
  /** Aborts when this process stops leading. */
  private term?: AbortSignal;

  constructor(
    private readonly parts: Parts<
      | 'api'
      | 'features'
      | 'log'
      | 'dataPlanes'
      | 'outputs'
      | 'state'
      | 'ledger'
      | 'queue'
      | 'reconciler'
      | 'sweeper'
      | 'tasks'
    >,
    readonly watches: Watches,
    private readonly sweepSeconds: number,
  ) {}

  enqueue(key: ServiceKey, cause = 'its forwarding changed', urgent = false): void {
    this.schedule(key, cause, { urgent }, (why) => this.runReconcile(key, why));
  }

  sweep(cause: string): void {
    this.schedule(SWEEP, cause, { coordinates: true }, (why, signal) => this.runSweep(why, signal));
  }

  wake({ services = [], waitingFor = [], tasks = [], fullResync }: ReconcileRequests, cause: string): void {
    for (const key of services) this.enqueue(key, cause);
    if (waitingFor.length > 0 && this.waiting.wake(waitingFor))
      this.schedule(RETRY_WAITING, cause, { coordinates: true }, (why, signal) => this.runWaiting(why, signal));
    for (const task of this.parts.tasks.filter(({ name }) => tasks.includes(name)))
      this.schedule(task.name, cause, { coordinates: true }, () => this.runTask(task));
    if (fullResync) this.sweep(cause);
  }

  private schedule(
    key: string,
    cause: string,
    options: TaskOptions,
    run: (cause: string, signal: AbortSignal) => Promise<number | undefined>,
  ): void {
    const { term: signal, parts } = this;
    const onError = (error: unknown): void => logError(parts.log, error, { subject: key });
    if (signal) parts.queue.schedule(key, cause, { ...options, signal, onError, run: (why) => run(why, signal) });
  }

  /** Leads, until `signal` aborts. What is still queued then is dropped, and the next leader's sweep finds it. */
  async run(signal: AbortSignal): Promise<void> {
    const { queue, api } = this.parts;
    const { watches } = this;
    this.term = signal;
    setMaxListeners(0, signal);
    watches.listener = this;
    watches.followServices();
    const sweepWhenDue = async (): Promise<void> => {
      while (!signal.aborted) {
        await delay(api.clock, this.sweepSeconds * 1000, signal);
        if (!signal.aborted) this.sweep('it is due');
      }
    };
    await Promise.all([sweepWhenDue(), ...this.inputs().map((each) => watches.follow(each, signal))]);
    watches.listener = undefined;
    await queue.settle();
    for (const keys of [this.pending, this.followers, this.announcers, this.waiting]) keys.clear();
  }

  /** What only the leader watches. */
  private inputs(): Watch<unknown>[] {
    const { features, dataPlanes, outputs } = this.parts;
    return [
      ...features.flatMap((feature) => feature.leaderWatches?.() ?? []),
      declareWatch({
        cause: 'its endpoints changed',
        path: pathOf('EndpointSlice'),
        onEvent: (slice) => this.onEndpoints(slice),
      }),
      ...outputs.inputs((output, deleted) => this.onOutput(output, deleted)),
      ...dataPlanes.flatMap((plane) => plane.inputs ?? []),
    ];
  }

  onService(service: Service, deleted: boolean, before?: Service): void {
    const key = keyOf(service);
    if (isCompanion(service) || ownerOfHelper(service)) this.wake(requestsForHelper(service), 'its helper changed');
    const [was, is] = [before, trimmed(service)].map((each) => each && externalPortsOf(each));
    if (deleted ? is : !isDeepStrictEqual(was, is)) this.sweep('externalIPs changed');
    // Anyone can name and annotate a Service like a helper, so only the class exempts one.
    if (isCompanion(service)) return;
    const isAssigned = annotationOf(service, ASSIGNED_PORTS) !== undefined;
    const matters =
      service.spec.type === 'LoadBalancer' ||
      isAssigned ||
      this.announcers.has(key) ||
      this.pending.has(key) ||
      this.parts.ledger.cached.of(key).length > 0;
    // Admission has chosen its ports, so going first takes none from a Service that has waited longer.
    const isNew = isAssigned && !deleted && ingressOf(service).length === 0;
    if (matters) this.enqueue(key, 'the Service changed', isNew);
  }

  private onEndpoints(slice: EndpointSlice): ReconcileRequests {
    const key = serviceOfHolder(ownerOfHelper(slice) ?? serviceOfSlice(slice));
    return { services: this.followers.has(key) ? [key] : [] };
  }

  /** Its endpoints may have changed after they were read and before now, so a new follower is reconciled once more. */
  private addFollower(key: ServiceKey): void {
    if (!this.followers.has(key)) this.enqueue(key, 'its endpoints are followed from now on');
    this.followers.add(key);
  }

  onOutput(output: Output, deleted: boolean): ReconcileRequests {
    this.parts.outputs.upsert(output, deleted);
    const key = serviceOfOutput(output);
    if (key) this.announcers.add(key);
    return { services: key ? [key] : [] };
  }

  private async runReconcile(key: ServiceKey, cause: string): Promise<number | undefined> {
    const hasNoOutputs = !this.announcers.has(key);

    const {
      state,
      waitsFor = [],
      followsEndpoints,
      announces,
      requeueAfterMs,
    } = await this.parts.reconciler.reconcile(key, { cause, hasNoOutputs, fromCache: true });
    if (announces) this.announcers.add(key);
    else if (!hasNoOutputs) this.announcers.delete(key);
    if (followsEndpoints) this.addFollower(key);
    else this.followers.delete(key);
    if (state === 'refused' || state === 'faulty') this.pending.set(key, state);
    else this.pending.delete(key);
    this.noteWaiting(key, waitsFor);
    return requeueAfterMs;
  }

  /** A port may have been freed after it was planned, and before it was counted among those that wait. */
  private noteWaiting(key: ServiceKey, ports: string[]): void {
    if (this.waiting.set(key, ports)) this.enqueue(key, 'it waits from now on');
  }

  /**
   * Each is planned again from the caches, so only those that the change helps cost any calls. They take turns, or all
   * of them would try for the same free port.
   */
  private async runWaiting(cause: string, signal: AbortSignal): Promise<undefined> {
    const pace = pacer(this.parts.api.clock);
    for (const key of this.waiting.takeDue()) {
      if (signal.aborted) return;
      await pace();
      // The queue keeps each Service's timer, and reports and retries a failure.
      const needsQueue = await this.parts.queue
        .run(key, () => this.runReconcile(key, cause))
        .then(
          (afterMs) => afterMs !== undefined,
          () => true,
        );
      if (needsQueue) this.enqueue(key, cause);
    }
  }

  private async runTask({ run }: Task): Promise<undefined> {
    const { state, ledger } = this.parts;
    await run(await state.get({ readOnly: true, evenIfBroken: true }), ledger.cached);
  }

  private async runSweep(cause: string, signal: AbortSignal): Promise<number | undefined> {
    const { clock } = this.parts.api;
    if (this.nextSweepAt > clock.now()) await delay(clock, this.nextSweepAt - clock.now(), signal);
    this.parts.log.debug({ reason: cause }, 'sweeping');
    const began = clock.now();
    const onFound = ({ followers, announcers, drifts, state }: DriftReport): void => {
      this.nextSweepAt = clock.now() + Math.min(2 * (clock.now() - began), MAX_SWEEP_PAUSE_MS);
      // Each of these sets its own timer for when a hold ends, which another config may change.
      const isNewConfig = !isDeepStrictEqual(this.sweptConfig, state.config);
      this.sweptConfig = state.config;
      const waiters = state.waiters.all.map(({ holder }) => holder);
      for (const key of [...waiters, ...drifts.flatMap(({ key, plan }) => (awaitedIn(plan).length > 0 ? key : []))])
        if (isNewConfig || !this.waiting.has(key)) this.enqueue(key, 'it waits for a port');
      for (const key of followers) this.addFollower(key);
      for (const key of announcers) this.announcers.add(key);
    };
    const before = new Set(this.pending.keys());
    const { repairs, failures, pending, requeueAfterMs } = await this.parts.sweeper.sweep({ signal, onFound });
    const repaired = new Set(repairs.map(({ subject }) => subject));
    for (const { subject, state } of pending) {
      this.pending.set(subject, state);
      before.delete(subject);
      // Only a reconcile from the queue notes what the Service waits for, and sets its timer.
      if (repaired.has(subject)) this.enqueue(subject, 'it is still pending after its repair');
    }
    // A Service that the sweep found served may have been refused since, so a reconcile confirms it.
    for (const key of before) this.enqueue(key, 'it may no longer be pending');
    // A Service that failed is tried again by itself. Only a sweep finds an orphaned helper again.
    for (const { subject } of failures)
      if (isServiceKey(subject)) this.enqueue(subject, 'the sweep could not repair it');
    if (failures.some(({ isOrphan }) => isOrphan))
      throw new Error('the sweep could not delete a helper, and will run again');
    return requeueAfterMs;
  }
}
