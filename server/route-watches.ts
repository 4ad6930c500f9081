import { OUTPUT_SUFFIX } from '../shared/annotations/names.js';
import type { Output } from '../shared/announce/output.js';
import { isLoadBalancer, podsOf } from '../shared/cluster/trim.js';
import { METADATA_ONLY } from '../shared/kube/api.js';
import type { KubeObject, Service } from '../shared/kube/objects.js';
import { pathOf } from '../shared/kube/paths.js';
import type { ServiceKey } from '../shared/kube/service.js';
import { keyOf } from '../shared/kube/service.js';
import type { Followed } from '../shared/kube/watch.js';
import type { Parts } from '../shared/portlease.js';
import { summarizeIngressService } from '../shared/routes/controller.js';
import type { RouteFeed } from '../shared/routes/feed.js';
import { summarizeClass } from '../shared/routes/ingress-class.js';
import { delay } from '../shared/util/clock.js';
import { Summaries } from './summaries.js';

/** How often a kind whose CRD is missing is looked for, in case the watch of CRDs does not tell of it. */
const LOOK_AGAIN_MS = 300_000;

/** A new CRD's objects are served a moment after its last change. */
const ESTABLISH_MS = 1000;

interface Reactions {
  sweep(cause: string): void;
  enqueue(key: ServiceKey, cause: string): void;
  onOutput(output: Output, deleted: boolean): void;
}

/** Keeps the routes and the ingress controllers current, and tells the leader whose names a change concerns. */
export class RouteWatches {
  private readonly fronts = new Summaries();
  private readonly others = new Summaries();
  /** Aborts, and is replaced, at each change of a CRD. */
  private crds = new AbortController();
  private crdChangedAt = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly parts: Parts<'api' | 'routes' | 'names' | 'services'>,
    private readonly leader: () => Reactions | undefined,
  ) {}

  async run(follow: <T>(watcher: Followed<T>) => Promise<void>, signal: AbortSignal): Promise<void> {
    const { api, routes } = this.parts;
    const classes = new Summaries();
    const onCrd = (): void => {
      this.crdChangedAt = api.clock.now();
      this.crds.abort();
      this.crds = new AbortController();
    };
    await Promise.all([
      follow({
        path: pathOf('IngressClass'),
        mayBeForbidden: true,
        onStart: () => {
          classes.clear();
          routes.forgetControllers();
          routes.isWatched = true;
        },
        onStop: () => {
          routes.isWatched = false;
        },
        onEvent: (found, deleted) => {
          if (classes.changed(found, summarizeClass(found), deleted)) this.onController('an IngressClass changed');
        },
      }),
      follow({
        path: pathOf('CustomResourceDefinition'),
        accept: METADATA_ONLY,
        mayBeForbidden: true,
        onStart: onCrd,
        onEvent: onCrd,
      }),
      ...routes.feeds.map((feed) =>
        follow<KubeObject>({
          path: feed.of.path,
          mayBeForbidden: true,
          whenInstalled: async () => {
            if (feed.state !== 'absent') this.onKind(feed);
            // A kind that is not installed has no changes to miss.
            feed.isWatched = true;
            const ms = api.clock.now() - this.crdChangedAt < ESTABLISH_MS ? 0 : LOOK_AGAIN_MS;
            await delay(api.clock, ms, AbortSignal.any([signal, this.crds.signal]));
          },
          onStart: () => {
            this.onKind(feed);
            feed.isWatched = true;
          },
          onStop: () => {
            feed.isWatched = false;
          },
          onEvent: (object, deleted) => this.onRoute(feed, object, deleted),
        }),
      ),
    ]);
  }

  /** `before` is the version that the cache had. */
  onService(service: Service, deleted: boolean, before?: Service): void {
    const { routes } = this.parts;
    const summary = routes.concerns(service)
      ? { ...summarizeIngressService(service), status: service.status }
      : undefined;
    if (this.fronts.changed(service, summary, deleted)) this.onController("the ingress controller's Service changed");
    const isBackend = routes.routes.leadingTo(keyOf(service)).length > 0;
    if (isBackend && (deleted || podsOf(service) !== (before && podsOf(before))))
      for (const each of [service, before ?? service]) this.onSamePods(each);
  }

  private onKind(feed: RouteFeed): void {
    feed.forget();
    this.onController('a kind of route came or went');
  }

  private onController(cause: string): void {
    this.parts.routes.forgetControllers();
    this.leader()?.sweep(cause);
  }

  private onRoute(feed: RouteFeed, object: KubeObject, deleted: boolean): void {
    const { names, services } = this.parts;
    const { before, after } = feed.note(object, deleted);
    if (before?.writtenFor || after?.writtenFor) this.leader()?.onOutput(object, deleted);
    const theirs = [before, after].filter((route) => route !== undefined).filter(({ writtenFor }) => !writtenFor);
    // Most events only change a route's status.
    const summary = theirs.length > 0 ? { ...(after ?? before), of: undefined } : undefined;
    if (!this.others.changed(object, summary, deleted)) return;
    for (const { key, hosts, backends } of theirs) {
      const named = key.endsWith(OUTPUT_SUFFIX) ? key.slice(0, -OUTPUT_SUFFIX.length) : [];
      for (const each of [named, backends, hosts.flatMap((host) => names.current().holderOf(host) ?? [])].flat()) {
        const service = services.cache.get(each);
        this.wake(each);
        if (service) this.onSamePods(service);
      }
    }
    // Nothing records who waits for a host, or which names a wildcard covers.
    const kept = new Set(after?.hosts);
    const isFreed = before?.hosts.some((host) => !kept.has(host));
    const isWhole = this.parts.routes.routes.isWhole(object.metadata.namespace ?? '');
    if (isFreed || !isWhole || after?.hosts.some((host) => host.startsWith('*')))
      this.leader()?.sweep("a route's hosts changed");
  }

  private onSamePods(service: Service): void {
    for (const key of this.parts.services.cache.withSelectorOf(service)) this.wake(key);
  }

  private wake(key: ServiceKey): void {
    const service = this.parts.services.cache.get(key);
    if (service && isLoadBalancer(service)) this.leader()?.enqueue(key, 'a route changed');
  }
}
