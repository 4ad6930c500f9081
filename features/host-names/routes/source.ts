// This folder reads the cluster's routes, ingress controllers and Gateways: which hosts are taken, and who serves them.

import type { ServiceCache } from '../../../shared/cluster/service-cache.js';
import type { ServiceSource } from '../../../shared/cluster/services.js';
import { isLoadBalancer } from '../../../shared/cluster/trim.js';
import type { Api } from '../../../shared/kube/api.js';
import { ignoring } from '../../../shared/kube/api-error.js';
import { Cached } from '../../../shared/kube/cached.js';
import type { Service } from '../../../shared/kube/objects.js';
import { pathOf } from '../../../shared/kube/paths.js';
import { isCompanion } from '../../../shared/model/classes.js';
import type { Config, Pool } from '../../../shared/model/pool.js';
import type { Certificates } from '../certificates.js';
import { CertificateSource } from '../certificates.js';
import type { IngressController } from '../host-name.js';
import type { Controllers } from './controller.js';
import { findController, isFrontOf, routesServedThrough } from './controller.js';
import { RouteFeed } from './feed.js';
import { listGateways } from './gateway.js';
import { summarizeClass } from './ingress-class.js';
import { describeKind, ROUTE_KINDS } from './kinds.js';
import { RouteIndex } from './route-index.js';

/** What the cluster's routes and ingress controllers say. */
export interface Routing extends Controllers {
  routes: RouteIndex;
  /** A kind of route that portlease could not list, if there is one. */
  unreadable?: string;
  /** Missing unless a pool has `clusterIssuer`. */
  certificates?: Certificates;
  /** Missing while no route leads to a Service, since nothing then asks for it. */
  services?: Pick<ServiceCache, 'withSelectorOf' | 'upsert'>;
}

declare module '../../../shared/allocator/cluster-state.js' {
  interface ClusterState {
    /** Missing unless a pool has `hostNames`. */
    routing?: Routing;
    /** For the few questions that need the routes although no pool has `hostNames`. */
    routeSource?: RouteSource;
  }
}

/** Reads the routes and the ingress controllers. It makes no call unless a pool has `hostNames`. */
export class RouteSource {
  readonly routes = new RouteIndex();
  readonly feeds: RouteFeed[];
  readonly certificates: CertificateSource;
  /** Set while a watch calls `invalidateControllers` at each change of a class or of a controller's Service. */
  isWatched = false;
  private current?: { settings: string; pools: Pool[]; cached: Cached<Controllers>; last?: Controllers };
  private readonly directory: Cached<ServiceCache>;

  constructor(
    private readonly api: Api,
    private readonly services: ServiceSource,
    /** Told which pools of the cluster's config have host names. */
    private readonly follow: (pools: Pool[]) => void,
  ) {
    this.feeds = ROUTE_KINDS.map((of) => new RouteFeed(api, of, this.routes));
    this.certificates = new CertificateSource(api);
    this.directory = new Cached(api.clock, () => services.directory());
  }

  /** For the cluster's config. */
  async get(config: Config): Promise<Routing | undefined> {
    const pools = config.pools.filter(({ hostNames }) => hostNames);
    this.follow(pools);
    const settings = JSON.stringify(pools.map(({ name, hostNames }) => [name, hostNames]));
    if (this.current?.settings !== settings) {
      const cached = new Cached(
        this.api.clock,
        () => this.readControllers(pools),
        () => this.isWatched,
      );
      this.current = { settings, pools, cached };
    }
    const { current } = this;
    if (pools.length === 0) return undefined;
    return this.routing(pools, async () => {
      current.last = await current.cached.get();
      return current.last;
    });
  }

  /** For a config that is only being tried. */
  async preview(config: Config): Promise<Routing | undefined> {
    const pools = config.pools.filter(({ hostNames }) => hostNames);
    return pools.length > 0 ? this.routing(pools, () => this.readControllers(pools)) : undefined;
  }

  /** Reads the routes, and tells which the controller behind this Service takes. No pool need use that controller. */
  async controllerOf(service: Service): Promise<{ controller: Pick<IngressController, 'serves'>; routing: Routing }> {
    const routing = await this.routing([], () => this.readControllers([]));
    return { controller: { serves: await routesServedThrough(this.api, service, routing) }, routing };
  }

  /** Whether a change of this Service may change other Services' names. */
  concerns(service: Service): boolean {
    const { pools = [], last } = this.current ?? {};
    return last !== undefined && isLoadBalancer(service) && !isCompanion(service) && isFrontOf(service, pools, last);
  }

  invalidateControllers(): void {
    this.current?.cached.invalidate();
  }

  invalidate(): void {
    for (const cached of [...this.feeds, this.directory, this.certificates]) cached.invalidate();
    this.invalidateControllers();
  }

  private async routing(pools: Pool[], readControllers: () => Promise<Controllers>): Promise<Routing> {
    const { routes, feeds, services } = this;
    await Promise.all(feeds.map((feed) => feed.read()));
    return {
      ...(await readControllers()),
      routes,
      certificates: usesCertManager(pools) ? await this.certificates.get() : undefined,
      unreadable: feeds.filter(({ state }) => state === 'unreadable').map(({ of }) => describeKind(of))[0],
      services: services.cache.isLive ? services.cache : routes.hasBackends ? await this.directory.get() : undefined,
    };
  }

  private async readControllers(pools: Pool[]): Promise<Controllers> {
    const { api, routes, feeds } = this;
    const [classes, gateways] = await Promise.all([
      api.list(pathOf('IngressClass'), {}, summarizeClass).catch(ignoring(403)),
      listGateways(api),
    ]);
    const kinds = feeds.flatMap(({ of, state }) => (state === 'read' && !of.formerGroup ? of.kind : []));
    const controllers: Controllers['controllers'] = new Map();
    for (const pool of pools) {
      const unreadable = !classes ? 'IngressClass' : !gateways && pool.hostNames?.gateway && 'Gateway';
      const known = { classes: classes ?? [], gateways: gateways ?? [], routes, kinds };
      controllers.set(
        pool.name,
        unreadable ? { code: 'routes-unreadable', kind: unreadable } : await findController(api, pool, known),
      );
    }
    return { classes: classes ?? [], gateways: gateways ?? [], controllers };
  }
}

export function usesCertManager(pools: Pool[]): boolean {
  return pools.some(({ hostNames }) => hostNames?.clusterIssuer);
}
