import { OUTPUT_SUFFIX, PUBLISHED_LABEL } from '../annotations/names.js';
import type { Api } from '../kube/api.js';
import { ignoring } from '../kube/api-error.js';
import { Cached } from '../kube/cached.js';
import type { KubeIngress, KubeObject, Service } from '../kube/objects.js';
import { pathOf } from '../kube/paths.js';
import { keyOf } from '../kube/service.js';
import type { Ingresses } from '../model/host-name.js';
import type { Config, Pool } from '../model/pool.js';
import type { ClassSummary } from './ingress-controller.js';
import { findController, isIngressService, summarizeClass } from './ingress-controller.js';

/** A namespace's further hosts are not kept, so that it can't fill portlease's memory. They lose only their protection. */
const MAX_HOSTS_PER_NAMESPACE = 2000;

export function isOwnIngress({ metadata }: KubeObject): boolean {
  return metadata.labels?.[PUBLISHED_LABEL] !== undefined && metadata.name.endsWith(OUTPUT_SUFFIX);
}

export function hostsIn({ spec }: KubeIngress): string[] {
  // A certificate's wildcard says nothing of which names are in use.
  const certified = spec?.tls?.flatMap(({ hosts = [] }) => hosts.filter((host) => !host.startsWith('*'))) ?? [];
  return [...(spec?.rules?.flatMap(({ host }) => host ?? []) ?? []), ...certified];
}

/** Reads the ingress controller and the hosts of other Ingresses. It makes no call unless a pool has `hostNames`. */
export class IngressSource {
  /** Set while a watch calls `forget` at each change. */
  isWatched = false;
  private current?: { settings: string; pools: Pool[]; cached: Cached<Ingresses> };
  private classes: ClassSummary[] = [];

  constructor(
    private readonly api: Api,
    /** Told whether the cluster's config has host names. */
    private readonly follow: (isOn: boolean) => void,
  ) {}

  /** For the cluster's config. */
  async get(config: Config): Promise<Ingresses | undefined> {
    const pools = config.pools.filter(({ hostNames }) => hostNames);
    this.follow(pools.length > 0);
    const settings = JSON.stringify(pools.map(({ name, hostNames }) => [name, hostNames]));
    if (this.current?.settings !== settings) {
      const cached = new Cached(
        this.api.clock,
        2000,
        () => this.read(pools),
        () => this.isWatched,
      );
      this.current = { settings, pools, cached };
    }
    return pools.length > 0 ? this.current.cached.get() : undefined;
  }

  /** For a config that is only being tried. */
  async preview(config: Config): Promise<Ingresses | undefined> {
    const pools = config.pools.filter(({ hostNames }) => hostNames);
    return pools.length > 0 ? this.read(pools) : undefined;
  }

  /** Whether a change of this Service may change other Services' names. */
  concerns(service: Service): boolean {
    const isOfPool = ({ hostNames }: Pool): boolean =>
      !!hostNames && isIngressService(service, hostNames, this.classes);
    return this.current?.pools.some(isOfPool) ?? false;
  }

  forget(): void {
    this.current?.cached.forget();
  }

  private async read(pools: Pool[]): Promise<Ingresses> {
    const domains = pools.map(({ hostNames }) => `.${hostNames?.domain}`);
    const listed = await Promise.all([
      this.api.list(pathOf('IngressClass'), {}, summarizeClass),
      this.listClaims(domains),
    ]).catch(ignoring(403));
    const [classes = [], claims = new Map<string, string>()] = listed ?? [];
    this.classes = classes;
    const controllers: Ingresses['controllers'] = new Map();
    for (const { name, hostNames } of pools)
      controllers.set(
        name,
        listed && hostNames ? await findController(this.api, hostNames, classes) : { code: 'ingress-forbidden' },
      );
    return { controllers, claims };
  }

  private async listClaims(domains: string[]): Promise<Map<string, string>> {
    const claims = new Map<string, string>();
    const counts = new Map<string | undefined, number>();
    await this.api.list(pathOf('Ingress'), {}, (ingress) => {
      const { namespace } = ingress.metadata;
      for (const host of isOwnIngress(ingress) ? [] : hostsIn(ingress)) {
        const count = counts.get(namespace) ?? 0;
        if (count === MAX_HOSTS_PER_NAMESPACE || claims.has(host) || !domains.some((domain) => host.endsWith(domain)))
          continue;
        counts.set(namespace, count + 1);
        claims.set(host, keyOf(ingress));
      }
    });
    return claims;
  }
}
