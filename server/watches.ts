import { setMaxListeners } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import { LEDGER_LABEL } from '../shared/annotations/names.js';
import type { Output } from '../shared/announce/output.js';
import { summarizeNode } from '../shared/cluster/network.js';
import { CONFIG_NAME } from '../shared/config/source.js';
import { hasCode } from '../shared/kube/api-error.js';
import type { ConfigMap, Service } from '../shared/kube/objects.js';
import { pathOf } from '../shared/kube/paths.js';
import type { ServiceKey } from '../shared/kube/service.js';
import { keyOf } from '../shared/kube/service.js';
import type { Followed } from '../shared/kube/watch.js';
import { watch } from '../shared/kube/watch.js';
import { WEB_PORTS } from '../shared/model/host-name.js';
import type { LeaseView } from '../shared/model/lease.js';
import { outsideName, portName } from '../shared/model/ports.js';
import type { Waiter } from '../shared/model/waiters.js';
import type { Parts, WatchState } from '../shared/portlease.js';
import { ANY_PORT } from '../shared/reconcile/result.js';
import { NAMES_RECORD, parseRecord, summarizeRecord, USED_PORTS_LABEL } from '../shared/records/used-ports.js';
import { parseWaiting, WAITING_RECORD } from '../shared/records/waiting.js';
import { delay } from '../shared/util/clock.js';
import { messageOf } from '../shared/util/errors.js';
import { RouteWatches } from './route-watches.js';
import { Summaries } from './summaries.js';

const FORBIDDEN_RETRY_MS = 600_000;

/** What the leader does about a change, once the caches have it. */
export interface WatchListener {
  sweep(cause: string): void;
  /** `ports` are `portName`s, or `ANY_PORT`. */
  retryWaiting(ports: string[], cause: string): void;
  enqueue(key: ServiceKey, cause: string): void;
  onOutput(output: Output, deleted: boolean): void;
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
  /** By node's record: whether another device has each of its `.local` names. */
  private readonly localNames = new Map<string, Map<string, boolean>>();
  private routeWatches?: { watches: RouteWatches; stop: AbortController };

  constructor(
    private readonly parts: Parts<
      | 'api'
      | 'namespace'
      | 'log'
      | 'ledger'
      | 'config'
      | 'network'
      | 'records'
      | 'services'
      | 'names'
      | 'routes'
      | 'watches'
    >,
  ) {}

  get areLive(): boolean {
    return this.down === 0;
  }

  async run(signal: AbortSignal): Promise<void> {
    const { parts } = this;
    const [summaries, nodes] = [new Summaries(), new Summaries()];
    const { namespace, ledger, config, network, records, names } = parts;
    // Each watch listens to it, and Node would warn of a leak past ten.
    setMaxListeners(0, signal);
    this.signal = signal;
    parts.watches = this;
    ledger.cache.onLost = () => this.listener?.sweep('a ledger block was lost');
    ledger.cache.onChange = (freed, bound) => {
      const ports = [...freed, ...bound].map(portName);
      if (this.routeWatches && [...freed, ...bound].some(({ port }) => Object.values(WEB_PORTS).includes(port)))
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
          onWaiters((await records.get()).waiters.all);
        },
        onEvent: (record, deleted) => {
          if (record.metadata.name === NAMES_RECORD) {
            names.note(record, deleted);
            if (summaries.changed(record, names.current().held, deleted)) this.listener?.sweep('a DNS name was freed');
            return;
          }
          records.forget();
          if (record.metadata.name === WAITING_RECORD) return onWaiters(deleted ? [] : parseWaiting(record));
          if (summaries.changed(record, summarizeRecord(record), deleted))
            this.listener?.sweep('the used ports or the mappings changed');
          this.onLocalNames(record, deleted);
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
        this.routeWatches?.watches.onService(service, deleted, before);
      },
    };
    void this.follow(watcher, signal);
  }

  followRoutes(isOn: boolean): void {
    if (!this.signal || isOn === (this.routeWatches !== undefined)) return;
    this.routeWatches?.stop.abort();
    this.routeWatches = isOn
      ? { watches: new RouteWatches(this.parts, () => this.listener), stop: new AbortController() }
      : undefined;
    if (!this.routeWatches) return;
    this.followServices();
    const signal = AbortSignal.any([this.signal, this.routeWatches.stop.signal]);
    setMaxListeners(0, signal);
    void this.routeWatches.watches.run((watcher) => this.follow(watcher, signal), signal);
  }

  /** A node's answer for a `.local` name concerns only that name's holder. */
  private onLocalNames(record: ConfigMap, deleted: boolean): void {
    const reports = deleted ? [] : (parseRecord(record)?.localNames ?? []);
    const before = this.localNames.get(record.metadata.name) ?? new Map<string, boolean>();
    const after = new Map(reports.map(({ name, taken }) => [name, taken === true]));
    this.localNames.set(record.metadata.name, after);
    for (const name of new Set([...before.keys(), ...after.keys()])) {
      const holder = before.get(name) === after.get(name) ? undefined : this.parts.names.current().holderOf(name);
      if (holder) this.listener?.enqueue(holder, 'a node reported on its name');
    }
  }

  /** One watch. Each start of it asks for a sweep, since events may have been missed. */
  async follow<T>(
    { onStart, onStop, mayBeForbidden, whenInstalled, ...watcher }: Followed<T>,
    signal: AbortSignal,
  ): Promise<void> {
    const { api, log } = this.parts;
    const start = async (): Promise<void> => {
      await onStart?.();
      this.listener?.sweep('a watch started');
    };
    const onError = (error: unknown): void | Promise<void> => {
      onStop?.();
      if (whenInstalled && hasCode(error, 404)) return whenInstalled();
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
