import { setMaxListeners } from 'node:events';
import { delay } from '../shared/clock.js';
import type { Cluster, WatchState } from '../shared/cluster.js';
import { CONFIG_NAME } from '../shared/config/source.js';
import { messageOf } from '../shared/errors.js';
import { hasCode } from '../shared/kube/api-error.js';
import { summarizeNode } from '../shared/kube/network.js';
import type { Service } from '../shared/kube/objects.js';
import { pathOf } from '../shared/kube/paths.js';
import { keyOf } from '../shared/kube/service.js';
import type { Watcher } from '../shared/kube/watch.js';
import { watch } from '../shared/kube/watch.js';
import { LEDGER_LABEL } from '../shared/ledger/format.js';
import { NAMES_RECORD, parseNames } from '../shared/used-ports/names.js';
import { summarizeRecord, USED_PORTS_LABEL } from '../shared/used-ports/record.js';
import { WAITING_RECORD } from '../shared/used-ports/waiting.js';
import { Summaries } from './summaries.js';

const FORBIDDEN_RETRY_MS = 600_000;

/** What the leader does about a change, once the caches have it. */
export interface WatchListener {
  sweep(cause: string): void;
  retryWaiting(cause: string): void;
  /** `before` is the version that the cache had. */
  onService(service: Service, deleted: boolean, before?: Service): void;
}

type Followed<T> = Pick<Watcher<T>, 'path' | 'query' | 'onEvent'> &
  Partial<Pick<Watcher<T>, 'onStart'>> & { onStop?(): void; mayBeForbidden?: boolean };

/** The watches that keep one process's caches current, whether it leads or not. */
export class Watches implements WatchState {
  listener?: WatchListener;
  /** The watches of `run` that have not started, or have failed. */
  private down = 1;
  private signal?: AbortSignal;
  private followsServices = false;

  constructor(private readonly cluster: Cluster) {}

  get areLive(): boolean {
    return this.down === 0;
  }

  async run(signal: AbortSignal): Promise<void> {
    const { cluster } = this;
    const [records, nodes] = [new Summaries(), new Summaries()];
    const { namespace, ledger, config, network, usedPorts } = cluster;
    // Each watch listens to it, and Node would warn of a leak past ten.
    setMaxListeners(0, signal);
    this.signal = signal;
    cluster.watches = this;
    ledger.cache.onChange = (change) =>
      change === 'freed'
        ? this.listener?.retryWaiting('a port was freed')
        : this.listener?.sweep('a ledger block was lost');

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
        onStart: () => {
          records.clear();
          usedPorts.forget();
        },
        onEvent: (record, deleted) => {
          usedPorts.forget();
          if (record.metadata.name === WAITING_RECORD) this.listener?.retryWaiting('the waiting Services changed');
          else if (record.metadata.name === NAMES_RECORD) {
            const freed = parseNames(record).all.filter(({ heldUntil }) => heldUntil);
            if (records.changed(record, freed, deleted)) this.listener?.sweep('a DNS name was freed');
          } else if (records.changed(record, summarizeRecord(record), deleted))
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
    const { cluster, signal } = this;
    const { api, serviceCache } = cluster;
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
      },
    };
    void this.follow(watcher, signal);
  }

  /** One watch. Each start of it asks for a sweep, since events may have been missed. */
  async follow<T>({ onStart, onStop, mayBeForbidden, ...watcher }: Followed<T>, signal: AbortSignal): Promise<void> {
    const { api, log, clock } = this.cluster;
    const start = async (): Promise<void> => {
      await onStart?.();
      this.listener?.sweep('a watch started');
    };
    const onError = (error: unknown): void | Promise<void> => {
      onStop?.();
      if (mayBeForbidden && hasCode(error, 403)) return delay(clock, FORBIDDEN_RETRY_MS, signal);
      log.warn({ path: watcher.path, error: messageOf(error) }, 'the watch failed, and restarts');
    };
    await watch(api, { ...watcher, onStart: start, onError }, signal);
    onStop?.();
  }
}
