import { OUTPUT_SUFFIX } from '../../../shared/annotations/names.js';
import { isLoadBalancer, podsOf } from '../../../shared/cluster/trim.js';
import type { Core, WatchHost } from '../../../shared/feature.js';
import { METADATA_ONLY } from '../../../shared/kube/api.js';
import type { ReconcileRequests, Watch } from '../../../shared/kube/declared-watch.js';
import { declareWatch } from '../../../shared/kube/declared-watch.js';
import type { KubeObject, Service } from '../../../shared/kube/objects.js';
import { pathOf } from '../../../shared/kube/paths.js';
import type { ServiceKey } from '../../../shared/kube/service.js';
import { keyOf } from '../../../shared/kube/service.js';
import { Summaries } from '../../../shared/kube/summaries.js';
import { delay } from '../../../shared/util/clock.js';
import { serviceOfCertificate } from '../certificates.js';
import { isLocalName } from '../host-name.js';
import { ROUTE_NAMES_RECORD } from '../mdns/requests.js';
import { summarizeIngressService } from './controller.js';
import type { RouteFeed } from './feed.js';
import { isWildcard } from './fields.js';
import { summarizeGateway } from './gateway.js';
import { summarizeClass } from './ingress-class.js';
import type { Route } from './route.js';
import { isHostless } from './route.js';
import type { RouteSource } from './source.js';

/** How often a kind whose CRD is missing is looked for, in case the watch of CRDs does not tell of it. */
const LOOK_AGAIN_MS = 300_000;

/** A new CRD's objects are served a moment after its last change. */
const ESTABLISH_MS = 1000;

/** Whether a change of it may concern hosts that it does not list. */
function bearsOnOtherHosts(route: Route): boolean {
  return route.hosts.some(isWildcard) || isHostless(route) || route.listenerSet !== undefined;
}

/** What is watched while a pool has host names: the routes, and the ingress controllers. */
export class RouteWatches {
  private readonly controllerServices = new Summaries();
  private readonly others = new Summaries();
  /** Aborts, and is replaced, at each change of a CRD. */
  private crds = new AbortController();
  private crdChangedAt = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly parts: Pick<Core, 'api' | 'names' | 'services'> & { routes: RouteSource },
    private readonly host: WatchHost,
    private readonly signal: AbortSignal,
  ) {}

  all(): Watch<unknown>[] {
    return [
      this.classWatch(),
      this.gatewayWatch(),
      this.crdWatch(),
      ...this.parts.routes.feeds.map((feed) => this.routeWatch(feed)),
    ];
  }

  /** `before` is the version that the cache had. */
  onService(service: Service, deleted: boolean, before?: Service): ReconcileRequests {
    const { routes } = this.parts;
    const summary = routes.concerns(service)
      ? { ...summarizeIngressService(service), status: service.status }
      : undefined;
    if (this.controllerServices.changed(service, summary, deleted)) return this.onController();
    const isBackend = routes.routes.leadingTo(keyOf(service)).length > 0;
    const hasOtherPods = isBackend && (deleted || podsOf(service) !== (before && podsOf(before)));
    return { services: hasOtherPods ? this.withPodsOf([service, before]) : [] };
  }

  certificateWatch(): Watch<unknown> {
    const watched = this.parts.routes.certificates.store.watch('its certificate changed', (certificate) => {
      const service = serviceOfCertificate(certificate);
      return { services: service ? [service] : [] };
    });
    return { ...watched, mayBeForbidden: true, whenInstalled: () => this.nextCrd() };
  }

  private classWatch(): Watch<unknown> {
    const { routes } = this.parts;
    const classes = new Summaries();
    return declareWatch({
      cause: 'an IngressClass changed',
      path: pathOf('IngressClass'),
      mayBeForbidden: true,
      onStart() {
        classes.clear();
        routes.invalidateControllers();
        routes.isWatched = true;
      },
      onStop() {
        routes.isWatched = false;
      },
      onEvent: (found, deleted) => (classes.changed(found, summarizeClass(found), deleted) ? this.onController() : {}),
    });
  }

  private gatewayWatch(): Watch<unknown> {
    const gateways = new Summaries();
    return declareWatch({
      cause: 'a Gateway changed',
      path: pathOf('Gateway'),
      mayBeForbidden: true,
      whenInstalled: () => this.nextCrd(),
      onStart: () => {
        gateways.clear();
        this.onController();
      },
      onEvent: (found, deleted) =>
        gateways.changed(found, summarizeGateway(found), deleted) ? this.onController() : {},
    });
  }

  /** Waits until a kind that was not installed may be. */
  private nextCrd(): Promise<void> {
    const { clock } = this.parts.api;
    const ms = clock.now() - this.crdChangedAt < ESTABLISH_MS ? 0 : LOOK_AGAIN_MS;
    return delay(clock, ms, AbortSignal.any([this.signal, this.crds.signal]));
  }

  private crdWatch(): Watch<unknown> {
    const onChange = (): ReconcileRequests => {
      this.crdChangedAt = this.parts.api.clock.now();
      this.crds.abort();
      this.crds = new AbortController();
      return {};
    };
    return declareWatch({
      cause: 'a CRD changed',
      path: pathOf('CustomResourceDefinition'),
      accept: METADATA_ONLY,
      mayBeForbidden: true,
      onStart: () => void onChange(),
      onEvent: onChange,
    });
  }

  private routeWatch(feed: RouteFeed): Watch<unknown> {
    return declareWatch<KubeObject>({
      cause: 'a route changed',
      path: feed.of.path,
      mayBeForbidden: true,
      whenInstalled: async () => {
        if (feed.state !== 'absent') {
          feed.invalidate();
          const requests = this.onController();
          this.host.wake(requests, 'a kind of route is gone');
        }
        // A kind that is not installed has no changes to miss.
        feed.isWatched = true;
        await this.nextCrd();
      },
      onStart: () => {
        feed.invalidate();
        this.onController();
        feed.isWatched = true;
      },
      onStop() {
        feed.isWatched = false;
      },
      onEvent: (object, deleted) => this.onRoute(feed, object, deleted),
    });
  }

  private onController(): ReconcileRequests {
    this.parts.routes.invalidateControllers();
    return { fullResync: true };
  }

  private onRoute(feed: RouteFeed, object: KubeObject, deleted: boolean): ReconcileRequests {
    const { names, services, routes } = this.parts;
    const { namespace = '' } = object.metadata;
    const wasWhole = routes.routes.isWhole(namespace);
    const { before, after } = feed.upsert(object, deleted);
    const own = (before?.writtenFor || after?.writtenFor ? this.host.onOutput(object, deleted) : undefined) ?? {};
    const theirs = [before, after].filter((route) => route !== undefined).filter(({ writtenFor }) => !writtenFor);
    // Most events only change a route's status.
    const summary = theirs.length > 0 ? { ...(after ?? before), of: undefined } : undefined;
    if (!this.others.changed(object, summary, deleted)) return own;
    const mentioned = theirs.flatMap(({ key, hosts, backends }) => [
      ...(key.endsWith(OUTPUT_SUFFIX) ? [key.slice(0, -OUTPUT_SUFFIX.length)] : []),
      ...backends,
      ...hosts.flatMap((host) => names.current().holderOf(host) ?? []),
    ]);
    // Nothing records who waits for a host, or which names a wildcard covers.
    const kept = new Set(after?.hosts);
    const isFreed = before?.hosts.some((host) => !kept.has(host));
    const isWhole = wasWhole && routes.routes.isWhole(namespace);
    return {
      services: [...(own.services ?? []), ...this.withPodsOf(mentioned.map((key) => services.cache.get(key)))],
      tasks: theirs.some(({ hosts }) => hosts.some(isLocalName)) ? [ROUTE_NAMES_RECORD] : [],
      fullResync: isFreed || !isWhole || theirs.some(bearsOnOtherHosts),
    };
  }

  /** The LoadBalancer Services among these, and those that have the same pods. */
  private withPodsOf(some: (Service | undefined)[]): ServiceKey[] {
    const { cache } = this.parts.services;
    return some
      .flatMap((service) => (service ? [keyOf(service), ...cache.withSelectorOf(service)] : []))
      .filter((key) => {
        const service = cache.get(key);
        return service && isLoadBalancer(service);
      });
  }
}
