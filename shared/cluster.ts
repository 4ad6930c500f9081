import type { Interfaces } from './allocator/addresses.js';
import { Addresses, needsAgent } from './allocator/addresses.js';
import type { ClusterState } from './allocator/cluster-state.js';
import type { Lease } from './allocator/lease.js';
import { byAdoptionOrder, otherStatusWriter } from './allocator/ownership.js';
import type { Config, Pool } from './allocator/pool.js';
import { OutputStore } from './announce/outputs.js';
import type { Clock } from './clock.js';
import { ConfigSource } from './config/source.js';
import type { DataPlane } from './dataplanes/data-plane.js';
import { DATA_PLANES } from './dataplanes/registry.js';
import type { Api } from './kube/api.js';
import { METADATA_ONLY } from './kube/api.js';
import { coalesced, coalescedByKey } from './kube/cached.js';
import { listLoadBalancers } from './kube/list-services.js';
import { NetworkSource } from './kube/network.js';
import type { KubeObject, Service } from './kube/objects.js';
import { pathOf, servicePath } from './kube/paths.js';
import { isCompanion } from './kube/service.js';
import type { ServiceDirectory } from './kube/service-cache.js';
import { ServiceCache } from './kube/service-cache.js';
import { LedgerCache } from './ledger/cache.js';
import { DryRunLedger } from './ledger/dry-run.js';
import { Ledger } from './ledger/ledger.js';
import { confirmedGrants, openLeases, recoverLeases } from './ledger/recover.js';
import { BlockStore } from './ledger/store.js';
import type { Log } from './log.js';
import { StatusContention } from './reconcile/contention.js';
import { EventQueue } from './reconcile/event-queue.js';
import { HostRefusals } from './reconcile/host-refusals.js';
import { RecordedEvents } from './reconcile/recorded-events.js';
import { UsedPortsSource } from './used-ports/source.js';
import { UsedPorts } from './used-ports/used-ports.js';

export type AdmissionResult = 'granted' | 'moved' | 'unchanged' | 'refused' | 'deferred' | 'ignored';

/** The metrics that `shared/` reports. */
export interface Meter {
  admission(result: AdmissionResult, seconds: number): void;
  ledgerConflict(): void;
  sweepSucceeded(): void;
}

/** What an agent adds on its own host. */
export interface Agent {
  manages: ClusterState['manages'];
  dataPlanes: DataPlane[];
  interfaces(): Interfaces;
}

/** What a process that watches the cluster adds. With none, each cache is good for two seconds at most. */
export interface WatchState {
  /** Whether changes of the ledger, the config, the nodes and the used ports are reaching their caches. */
  readonly areLive: boolean;
  /** Starts the watch that fills `serviceCache`, unless it runs already. */
  followServices(): void;
}

interface StateOptions {
  /** Makes the state good only for Services of this namespace. */
  namespace?: string;
  /** Don't store the default config if there is none. */
  readOnly?: boolean;
  /** Return a broken config as `configError` instead of throwing it. */
  evenIfBroken?: boolean;
  /** Use this config in place of the cluster's. */
  assumed?: Config;
}

/** One cluster, as the functions see it. Its only state is caches. */
export class Cluster {
  readonly clock: Clock;
  readonly config: ConfigSource;
  readonly ledger: Ledger;
  readonly dataPlanes: DataPlane[];
  readonly usedPorts: UsedPortsSource;
  readonly outputs: OutputStore;
  readonly queue = new EventQueue();
  readonly contention: StatusContention;
  readonly hostRefusals: HostRefusals;
  readonly recordedEvents: RecordedEvents;
  readonly network: NetworkSource;
  readonly serviceCache: ServiceCache;
  /** A fresh read, shared by callers who ask at once. */
  readonly service = coalescedByKey((key) => this.api.get(servicePath(key)));
  meter?: Meter;
  watches?: WatchState;
  private indexed?: UsedPorts;

  constructor(
    readonly api: Api,
    readonly namespace: string,
    readonly log: Log,
    readonly agent?: Agent,
  ) {
    this.clock = api.clock;
    const isWatched = (): boolean => this.watches?.areLive === true;
    this.config = new ConfigSource(api, namespace, isWatched);
    this.usedPorts = new UsedPortsSource(api, namespace, isWatched);
    this.serviceCache = new ServiceCache(api);
    this.recordedEvents = new RecordedEvents(api.clock);
    this.outputs = new OutputStore(api, namespace);
    this.contention = new StatusContention(api.clock);
    this.hostRefusals = new HostRefusals(api.clock);
    this.network = new NetworkSource(api, isWatched);
    this.ledger = new Ledger(
      api.clock,
      new BlockStore(api, namespace),
      new LedgerCache(api.clock, isWatched),
      { all: () => this.recovery(), open: () => this.openLeases() },
      () => this.meter?.ledgerConflict(),
    );
    const connected = Object.values(DATA_PLANES).flatMap((definition) => definition.connect?.(api, namespace) ?? []);
    this.dataPlanes = [...connected, ...(agent?.dataPlanes ?? [])];
  }

  /** The time by which leases are stamped and aged. */
  now(): number {
    return this.api.serverTime();
  }

  /** For a command that writes nothing: makes `state` count the pods as they are now, recorded or not. */
  async previewUsedPorts(): Promise<void> {
    await this.usedPorts.scan(await listLoadBalancers(this.api), true);
  }

  /** A fresh list, which also corrects the cache. */
  loadBalancers(): Promise<Service[]> {
    return this.serviceCache.isLive ? this.serviceCache.refresh() : listLoadBalancers(this.api);
  }

  /** Every Service. A replica that does not lead begins to watch them only once it needs this. */
  async directory(): Promise<ServiceDirectory> {
    this.watches?.followServices();
    return this.serviceCache.isLive ? this.serviceCache : this.listDirectory();
  }

  private readonly listDirectory = coalesced(async () => {
    const listed = new ServiceCache(this.api);
    await listed.refresh();
    return listed;
  });

  private async openLeases(): Promise<Lease[]> {
    const [services, state] = await Promise.all([
      listLoadBalancers(this.api),
      this.state({ readOnly: true, evenIfBroken: true }),
    ]);
    const own = services.filter((service) => isCompanion(service) || !otherStatusWriter(service, undefined, state));
    return state.config.pools.flatMap(({ name }) =>
      openLeases(name, own.sort(byAdoptionOrder), state, this.now(), confirmedGrants),
    );
  }

  /** Makes the next `state` read everything again. */
  forgetState(): void {
    this.config.forget();
    this.network.forget();
    this.usedPorts.forget();
  }

  async state({ namespace, readOnly, evenIfBroken, assumed }: StateOptions = {}): Promise<ClusterState> {
    const [{ config, configError }, network, records] = await Promise.all([
      assumed ? { config: assumed, configError: undefined } : this.config.getOrNone(readOnly),
      this.network.get(),
      this.usedPorts.get(),
    ]);
    if (configError && !evenIfBroken) throw configError;
    if (this.indexed?.records !== records || this.indexed.nodes !== network.nodes)
      this.indexed = new UsedPorts(records, network.nodes);
    const usedPorts = this.indexed;
    const addresses = new Addresses(config, network.nodes, this.agent?.interfaces());
    const selects = config.pools.some((pool) => pool.namespaceSelector);
    const namespaceLabels = selects ? await this.namespaceLabels(namespace) : undefined;
    const manages = this.agent?.manages ?? ((pool?: Pool) => pool === undefined || !needsAgent(pool));
    return {
      namespace: this.namespace,
      config,
      configError,
      network,
      usedPorts,
      addresses,
      namespaceLabels,
      manages,
      recentlyRefused: this.hostRefusals.recent(),
    };
  }

  /** A copy of the ledger, for dry runs. */
  async dryRunLedger(assumed?: Config): Promise<DryRunLedger> {
    if (this.ledger.cache.isCurrent) return new DryRunLedger(this.ledger.cached, []);
    const [stored, leasesOf, config] = await Promise.all([
      this.ledger.read(),
      this.recovery(assumed),
      assumed ?? this.config.get(true),
    ]);
    return new DryRunLedger(
      stored,
      config.pools.flatMap((pool) => leasesOf(pool.name)),
    );
  }

  private async recovery(assumed?: Config): Promise<(pool: string) => Lease[]> {
    // With no block seen to be lost, a missing one has not been used since before the cache of Services was filled.
    const cached = this.ledger.cache.isCurrent && this.serviceCache.isLive;
    if (!this.ledger.cache.isCurrent) this.network.forget();
    const [services, state] = await Promise.all([
      cached ? this.serviceCache.loadBalancers() : listLoadBalancers(this.api),
      this.state({ readOnly: true, assumed }),
    ]);
    return (pool) => recoverLeases(pool, services, state, this.now());
  }

  private async namespaceLabels(name?: string): Promise<ClusterState['namespaceLabels']> {
    const path = pathOf('Namespace', undefined, name);
    const namespaces = name
      ? [(await this.api.get(path, { accept: METADATA_ONLY })) ?? { metadata: { name } }]
      : await this.api.listMetadata(path);
    return new Map(namespaces.map(({ metadata }: KubeObject) => [metadata.name, metadata.labels ?? {}]));
  }
}
