import { setMaxListeners } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import { LEDGER_LABEL } from '../shared/annotations/names.js';
import type { Output } from '../shared/announce/output.js';
import { summarizeIngressService } from '../shared/cluster/ingress-controller.js';
import { summarizeNode } from '../shared/cluster/network.js';
import { CONFIG_NAME } from '../shared/config/source.js';
import { hasCode } from '../shared/kube/api-error.js';
import type { KubeIngress, Service } from '../shared/kube/objects.js';
import { pathOf } from '../shared/kube/paths.js';
import { keyOf } from '../shared/kube/service.js';
import type { Followed } from '../shared/kube/watch.js';
import { watch } from '../shared/kube/watch.js';
import { WEB_PORTS } from '../shared/model/host-name.js';
import type { LeaseView } from '../shared/model/lease.js';
import { outsideName, portName } from '../shared/model/ports.js';
import type { Waiter } from '../shared/model/waiters.js';
import type { Parts, WatchState } from '../shared/portlease.js';
import { ANY_PORT } from '../shared/reconcile/result.js';
import { NAMES_RECORD, parseNames } from '../shared/records/names.js';
import { summarizeRecord, USED_PORTS_LABEL } from '../shared/records/used-ports.js';
import { parseWaiting, WAITING_RECORD } from '../shared/records/waiting.js';
import { delay } from '../shared/util/clock.js';
import { messageOf } from '../shared/util/errors.js';
import { watchIngresses } from './ingress-watches.js';
import { Summaries } from './summaries.js';

const FORBIDDEN_RETRY_MS = 600_000;

/** What the leader does about a change, once the caches have it. */
export interface WatchListener {
  sweep(cause: string): void;
  /** `ports` are `portName`s, or `ANY_PORT`. */
  retryWaiting(ports: string[], cause: string): void;
  onOutput(output: Output): void;
  /** `before` is the version that the cache had. */
  onService(service: Service, deleted: boolean, before?: Service): void;
}

/** The watches that keep one process's caches current, whether it leads or not. */
export class Watches implements WatchState {
  listener?: WatchListener;
  /** The watches of `run` that have not started, or have failed. */
  private down = 1;
  private signal?: AbortSignal;
  private followsServices = false;
  private ingressWatches?: AbortController;
  private readonly ingressServices = new Summaries();

  constructor(
    private readonly parts: Parts<
      'api' | 'namespace' | 'log' | 'ledger' | 'config' | 'network' | 'records' | 'services' | 'ingresses' | 'watches'
    >,
  ) {}

  get areLive(): boolean {
    return this.down === 0;
  }

  async run(signal: AbortSignal): Promise<void> {
    const { parts } = this;
    const [summaries, nodes] = [new Summaries(), new Summaries()];
    const { namespace, ledger, config, network, records } = parts;
    // Each watch listens to it, and Node would warn of a leak past ten.
    setMaxListeners(0, signal);
    this.signal = signal;
    parts.watches = this;
    ledger.cache.onLost = () => this.listener?.sweep('a ledger block was lost');
    ledger.cache.onChange = (freed, bound) => {
      const ports = [...freed, ...bound].map(portName);
      if (this.ingressWatches && [...freed, ...bound].some(({ port }) => Object.values(WEB_PORTS).includes(port)))
        this.listener?.sweep('the port of host names changed hands');
      this.listener?.retryWaiting(freed.length > 0 ? [...ports, ANY_PORT] : ports, 'a port changed hands');
    };
    let waiters: Waiter[] = [];
    const onWaiters = (next: Waiter[]): void => {
      this.listener?.retryWaiting(portsAffected(waiters, next, ledger.cached), 'the waiting Services changed');
      waiters = next;
    };

    this.down = 0;
    const feed = <T>(watcher: Followed<T>): Promise<void> => {
      let isUp = false;
      this.down++;
      const setUp = (up: boolean): void => {
        if (up !== isUp) this.down += up ? -1 : 1;
        isUp = up;
      };
      const onStart = async (): Promise<void> => {
        await watcher.onStart?.();
        setUp(true);
      };
      return this.follow({ ...watcher, onStart, onStop: () => setUp(false) }, signal);
    };
    const configMaps = pathOf('ConfigMap', namespace);
    await Promise.all([
      feed({
        path: configMaps,
        query: { labelSelector: LEDGER_LABEL },
        onStart: async () => void (await ledger.read()),
        onEvent: (block, deleted) => ledger.cache.note(block, deleted),
      }),
      feed({
        path: configMaps,
        query: { fieldSelector: `metadata.name=${CONFIG_NAME}` },
        onStart: () => config.forget(),
        onEvent: () => {
          config.forget();
          this.listener?.sweep('the config changed');
        },
      }),
      feed({
        path: configMaps,
        query: { labelSelector: USED_PORTS_LABEL },
        onStart: async () => {
          summaries.clear();
          records.forget();
          onWaiters((await records.get()).waiting ?? []);
        },
        onEvent: (record, deleted) => {
          records.forget();
          if (record.metadata.name === WAITING_RECORD) onWaiters(deleted ? [] : parseWaiting(record));
          else if (record.metadata.name === NAMES_RECORD) {
            const freed = parseNames(record).all.filter(({ heldUntil }) => heldUntil);
            if (summaries.changed(record, freed, deleted)) this.listener?.sweep('a DNS name was freed');
          } else if (summaries.changed(record, summarizeRecord(record), deleted))
            this.listener?.sweep('the used ports or the mappings changed');
        },
      }),
      feed({
        path: pathOf('Node'),
        onStart: () => {
          nodes.clear();
          network.forgetNodes();
        },
        onEvent: (node, deleted) => {
          if (!nodes.changed(node, summarizeNode(node), deleted)) return;
          network.forgetNodes();
          this.listener?.sweep('a node changed');
        },
      }),
    ]);
  }

  followServices(): void {
    const { signal } = this;
    const { api } = this.parts;
    const serviceCache = this.parts.services.cache;
    if (this.followsServices || !signal) return;
    this.followsServices = true;
    api.onService = (service, deleted) => serviceCache.note(service, deleted);
    const watcher: Followed<Service> = {
      path: pathOf('Service'),
      onStart: async () => {
        await serviceCache.refresh();
        serviceCache.isLive = true;
      },
      onStop: () => {
        serviceCache.isLive = false;
      },
      onEvent: (service, deleted) => {
        const before = serviceCache.get(keyOf(service));
        serviceCache.note(service, deleted);
        this.listener?.onService(service, deleted, before);
        if (this.ingressWatches) this.noteIngressService(service, deleted);
      },
    };
    void this.follow(watcher, signal);
  }

  followIngresses(isOn: boolean): void {
    if (!this.signal || isOn === (this.ingressWatches !== undefined)) return;
    this.ingressWatches?.abort();
    this.ingressWatches = isOn ? new AbortController() : undefined;
    if (!this.ingressWatches) return;
    this.followServices();
    const reactions = {
      onChange: (cause: string): void => this.listener?.sweep(cause),
      onOwn: (ingress: KubeIngress): void => this.listener?.onOutput(ingress),
    };
    void watchIngresses(
      this.follow.bind(this),
      this.parts.ingresses,
      reactions,
      AbortSignal.any([this.signal, this.ingressWatches.signal]),
    );
  }

  private noteIngressService(service: Service, deleted: boolean): void {
    const { ingresses } = this.parts;
    const summary = ingresses.concerns(service) ? summarizeIngressService(service) : undefined;
    if (!this.ingressServices.changed(service, summary, deleted)) return;
    ingresses.forget();
    this.listener?.sweep("the ingress controller's Service changed");
  }

  /** One watch. Each start of it asks for a sweep, since events may have been missed. */
  async follow<T>({ onStart, onStop, mayBeForbidden, ...watcher }: Followed<T>, signal: AbortSignal): Promise<void> {
    const { api, log } = this.parts;
    const start = async (): Promise<void> => {
      await onStart?.();
      this.listener?.sweep('a watch started');
    };
    const onError = (error: unknown): void | Promise<void> => {
      onStop?.();
      if (mayBeForbidden && hasCode(error, 403)) return delay(api.clock, FORBIDDEN_RETRY_MS, signal);
      log.warn({ path: watcher.path, error: messageOf(error) }, 'the watch failed, and restarts');
    };
    await watch(api, { ...watcher, onStart: start, onError }, signal);
    onStop?.();
  }
}

/**
 * The ports whose waiting Services may gain by this change of the list. One that leaves it makes way only on a port that
 * is free. One that joins it may close a ring with those that wait for its own ports.
 */
function portsAffected(before: Waiter[], after: Waiter[], leases: LeaseView): string[] {
  const changed = (some: Waiter[], others: Waiter[]): Waiter[] => {
    const known = new Map(others.map((waiter) => [waiter.holder, waiter]));
    return some.filter((waiter) => !isDeepStrictEqual(waiter, known.get(waiter.holder)));
  };
  const left = changed(before, after).flatMap(({ pool, grants }) =>
    grants.filter(({ outside, protocol }) => leases.at(pool, outside, protocol)?.state !== 'bound').map(outsideName),
  );
  const joined = changed(after, before).flatMap(({ holder }) => leases.of(holder).map(portName));
  const waiters = new Set(after.map(({ holder }) => holder));
  // The one that makes room may be anywhere in the ring.
  const inRings = after.flatMap(({ pool, grants }) =>
    grants
      .filter(({ outside, protocol }) => waiters.has(leases.at(pool, outside, protocol)?.holder ?? ''))
      .map(outsideName),
  );
  return [...left, ...(inRings.some((port) => joined.includes(port)) ? inRings : [])];
}
