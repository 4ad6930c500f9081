import type { Interfaces, Network } from './allocator/addresses.js';
import { Addresses, needsAgent } from './allocator/addresses.js';
import type { ClusterState } from './allocator/cluster-state.js';
import type { Lease } from './allocator/lease.js';
import type { DataPlaneName, Pool } from './allocator/pool.js';
import { ConfigSource } from './config/source.js';
import { CompanionPlane } from './dataplanes/companion.js';
import type { DataPlane } from './dataplanes/data-plane.js';
import { statusOnly } from './dataplanes/status-only.js';
import { SvclbPlane } from './dataplanes/svclb.js';
import { type Api, type KubeObject, METADATA_LIST, METADATA_ONLY } from './kube/api.js';
import { Cached, coalesced } from './kube/cached.js';
import { listLoadBalancers } from './kube/list-services.js';
import { readNetwork } from './kube/network.js';
import { pathOf, servicePath } from './kube/paths.js';
import type { Service } from './kube/service.js';
import { DryRunLedger } from './ledger/dry-run.js';
import { Ledger } from './ledger/ledger.js';
import { recoverLeases } from './ledger/recover.js';
import { BlockStore } from './ledger/store.js';
import type { Log } from './log.js';

export type AdmissionResult = 'granted' | 'moved' | 'unchanged' | 'refused' | 'deferred' | 'ignored';

/** What a host may count. */
export interface Meter {
  admission(result: AdmissionResult, seconds: number): void;
  ledgerConflict(): void;
  sweepSucceeded(): void;
}

/** What this process does on its own host. */
export interface Agent {
  /** Whether it forwards and writes status for this pool. No pool stands for Services that have none. */
  runs(pool: Pool | undefined): boolean;
  planes: Partial<Record<DataPlaneName, DataPlane>>;
  interfaces(): Interfaces;
}

/** One cluster, as the functions see it. All that it keeps is caches. */
export class Cluster {
  readonly config: ConfigSource;
  readonly network: Cached<Network>;
  readonly ledger: Ledger;
  readonly planes: Partial<Record<DataPlaneName, DataPlane>>;
  meter?: Meter;
  private readonly lookups = new Map<string, { read: () => Promise<Service | undefined>; users: number }>();

  constructor(
    readonly api: Api,
    readonly namespace: string,
    readonly log: Log,
    readonly agent?: Agent,
  ) {
    this.config = new ConfigSource(api, namespace);
    this.network = new Cached(2000, () => readNetwork(api));
    this.ledger = new Ledger(
      new BlockStore(api, namespace),
      () => this.recovery(),
      () => this.meter?.ledgerConflict(),
    );
    this.planes = {
      'kube-proxy': new CompanionPlane(api),
      svclb: new SvclbPlane(api, namespace),
      'status-only': statusOnly,
      ...agent?.planes,
    };
  }

  runs(pool: Pool | undefined): boolean {
    return this.agent ? this.agent.runs(pool) : pool === undefined || !needsAgent(pool);
  }

  /** A fresh read, shared by callers who ask at once. */
  async service(holder: string): Promise<Service | undefined> {
    const lookup = this.lookups.get(holder) ?? {
      read: coalesced(() => this.api.get<Service>(servicePath(holder))),
      users: 0,
    };
    this.lookups.set(holder, lookup);
    lookup.users++;
    try {
      return await lookup.read();
    } finally {
      if (--lookup.users === 0) this.lookups.delete(holder);
    }
  }

  /** For Services of one namespace, or of all. */
  async state({ namespace, readOnly }: { namespace?: string; readOnly?: boolean } = {}): Promise<ClusterState> {
    const [config, network] = await Promise.all([this.config.get(readOnly), this.network.get()]);
    const addresses = new Addresses(config, network.nodes, this.agent?.interfaces());
    const selects = config.pools.some((pool) => pool.namespaceSelector);
    return { config, network, addresses, namespaceLabels: selects ? await this.namespaceLabels(namespace) : undefined };
  }

  /** A copy of the ledger to try things on. */
  async dryRunLedger(): Promise<DryRunLedger> {
    const [stored, leasesOf, config] = await Promise.all([this.ledger.read(), this.recovery(), this.config.get(true)]);
    return new DryRunLedger(
      stored,
      config.pools.flatMap((pool) => leasesOf(pool.name)),
    );
  }

  private async recovery(): Promise<(pool: string) => Lease[]> {
    this.network.forget();
    const [services, state] = await Promise.all([listLoadBalancers(this.api), this.state({ readOnly: true })]);
    return (pool) => recoverLeases(pool, services, state, Date.now());
  }

  private async namespaceLabels(name?: string): Promise<ClusterState['namespaceLabels']> {
    const path = pathOf('Namespace', undefined, name);
    const namespaces = name
      ? [(await this.api.get<KubeObject>(path, { accept: METADATA_ONLY })) ?? { metadata: { name } }]
      : await this.api.list<KubeObject>(path, { accept: METADATA_LIST });
    return new Map(namespaces.map(({ metadata }: KubeObject) => [metadata.name, metadata.labels ?? {}]));
  }
}
