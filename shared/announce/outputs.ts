import { HELPER_FOR } from '../dataplanes/helpers.js';
import { NOT_IN_BACKUPS } from '../dataplanes/kube-proxy/manifest.js';
import { digest } from '../digest.js';
import type { Api } from '../kube/api.js';
import { hasCode } from '../kube/api-error.js';
import type { ConfigMap, DnsEndpoint, Metadata, Service } from '../kube/objects.js';
import { pathOf } from '../kube/paths.js';
import type { ServiceKey } from '../kube/service.js';
import { isServiceKey, keyOf, splitKey } from '../kube/service.js';
import { ROUTER_REQUEST_LABEL } from './mapping.js';
import { hasWishes, wishesOf } from './wishes.js';

/** On the ConfigMaps and DNSEndpoints that portlease makes beside a Service. The admission policy requires it. */
export const PUBLISHED_LABEL = 'portlease.dev/published';
/** On a router request: when its content was last written. */
export const CHANGED_AT = 'portlease.dev/changed-at';
/** On a published ConfigMap: when one of its ports last changed. Pods that started earlier have the old number. */
export const PORTS_CHANGED_AT = 'portlease.dev/ports-changed-at';
const SUFFIX = '-outside';

/** An object that tells the app, DNS or `portlease node` about one Service. */
export type Output = ConfigMap & Pick<DnsEndpoint, 'spec'>;
export type Content = Pick<Output, 'data' | 'spec'>;

export const OUTPUTS = {
  configMap: { apiVersion: 'v1', kind: 'ConfigMap', label: PUBLISHED_LABEL },
  dnsEndpoint: { apiVersion: 'externaldns.k8s.io/v1alpha1', kind: 'DNSEndpoint', label: PUBLISHED_LABEL },
  routerRequest: { apiVersion: 'v1', kind: 'ConfigMap', label: ROUTER_REQUEST_LABEL },
} as const;
export type OutputName = keyof typeof OUTPUTS;
export const OUTPUT_NAMES = Object.keys(OUTPUTS) as OutputName[];

/** What is stored under an output's name. It may be someone else's. */
export interface Found {
  object?: Output;
  unavailable?: 'forbidden' | 'no-crd';
}
export type Outputs = Record<OutputName, Found>;

export function isOwnOutput(name: OutputName, { metadata }: Output): boolean {
  return metadata.labels?.[OUTPUTS[name].label] !== undefined;
}

function outputPlace(name: OutputName, key: ServiceKey, ownNamespace: string): { namespace: string; name: string } {
  if (name === 'routerRequest') return { namespace: ownNamespace, name: `portlease-router-${digest(key, 16)}` };
  return splitKey(key + SUFFIX);
}

/** The Service that one of portlease's outputs is about. */
export function serviceOfOutput(output: Output): ServiceKey | undefined {
  const key = isOwnOutput('routerRequest', output)
    ? output.metadata.annotations?.[HELPER_FOR]
    : keyOf(output).endsWith(SUFFIX) && keyOf(output).slice(0, -SUFFIX.length);
  return key && isServiceKey(key) ? key : undefined;
}

/** Reads and writes the outputs. */
export class OutputStore {
  constructor(
    private readonly api: Api,
    private readonly ownNamespace: string,
  ) {}

  async read(key: ServiceKey): Promise<Outputs> {
    return this.each(async (name) => this.readOne(name, key));
  }

  /** All of portlease's outputs, from one list for each kind. `outputsOf` reads only what a Service wants and lacks. */
  async list(): Promise<{ keys: ServiceKey[]; outputsOf(key: ServiceKey, service?: Service): Promise<Outputs> }> {
    const lists = await this.each(async (name) => {
      const { items, unavailable } = await this.listOwn(name);
      return { unavailable, byKey: new Map(items.map((item) => [serviceOfOutput(item), item])) };
    });
    const keys = OUTPUT_NAMES.flatMap((name) => [...lists[name].byKey.keys()].flatMap((key) => key ?? []));
    const outputsOf = (key: ServiceKey, service?: Service): Promise<Outputs> => {
      const wishes = service && hasWishes(service) ? wishesOf(service) : undefined;
      const wanted = { configMap: wishes?.publish, dnsEndpoint: wishes?.srv.length, routerRequest: false };
      return this.each(async (name) => {
        const { unavailable, byKey } = lists[name];
        // Someone else's object may have its name.
        return wanted[name] && !unavailable && !byKey.has(key)
          ? this.readOne(name, key)
          : { object: byKey.get(key), unavailable };
      });
    };
    return { keys, outputsOf };
  }

  listOwn(name: OutputName): Promise<{ items: Output[] } & Pick<Found, 'unavailable'>> {
    return this.find(name, name === 'routerRequest' ? this.ownNamespace : undefined, {
      labelSelector: OUTPUTS[name].label,
    });
  }

  /** Who publishes each DNS name now. Where two do, it is the one that began first. */
  async publishers(): Promise<Map<string, ServiceKey>> {
    const { items } = await this.listOwn('dnsEndpoint');
    const age = ({ metadata }: Output): number => Date.parse(metadata.creationTimestamp ?? '');
    const byName = new Map<string, ServiceKey>();
    for (const item of items.sort((a, b) => age(b) - age(a))) {
      const key = serviceOfOutput(item);
      if (key) for (const { dnsName } of item.spec?.endpoints ?? []) byName.set(dnsName, key);
    }
    return byName;
  }

  /** Creates it, or replaces `stored` on the condition that it is unchanged. */
  async write(name: OutputName, service: Service, content: Content, stored?: Output): Promise<void> {
    const { apiVersion, kind, label } = OUTPUTS[name];
    const place = outputPlace(name, keyOf(service), this.ownNamespace);
    const now = new Date(this.api.serverTime()).toISOString();
    const movesPort = Object.entries(stored?.data ?? {}).some(
      ([key, value]) => key.startsWith('OUTSIDE_PORT_') && (content.data?.[key] ?? value) !== value,
    );
    const own: Partial<Metadata> =
      name === 'routerRequest'
        ? { annotations: { [HELPER_FOR]: keyOf(service), [CHANGED_AT]: now } }
        : {
            annotations: { ...stored?.metadata.annotations, ...(movesPort && { [PORTS_CHANGED_AT]: now }) },
            ownerReferences: [
              { apiVersion: 'v1', kind: 'Service', name: service.metadata.name, uid: service.metadata.uid ?? '' },
            ],
          };
    const labels = { ...stored?.metadata.labels, ...NOT_IN_BACKUPS, [label]: 'true' };
    const object = { apiVersion, kind, metadata: { ...stored?.metadata, ...place, ...own, labels }, ...content };
    if (stored) await this.api.replace<Output>(pathOf(kind, place.namespace, place.name), object);
    else await this.api.create<Output>(pathOf(kind, place.namespace), object);
  }

  remove(name: OutputName, stored: Output): Promise<void> {
    return this.api.delete(pathOf(OUTPUTS[name].kind, stored.metadata.namespace, stored.metadata.name), stored);
  }

  /** A list, since a 404 for one object would not tell a missing object from a missing CRD. */
  private async readOne(name: OutputName, key: ServiceKey): Promise<Found> {
    const place = outputPlace(name, key, this.ownNamespace);
    const { items, unavailable } = await this.find(name, place.namespace, {
      fieldSelector: `metadata.name=${place.name}`,
    });
    return { object: items[0], unavailable };
  }

  private async find(
    name: OutputName,
    namespace: string | undefined,
    query: Record<string, string>,
  ): ReturnType<OutputStore['listOwn']> {
    try {
      return { items: await this.api.list<Output>(pathOf(OUTPUTS[name].kind, namespace), { query }) };
    } catch (error) {
      if (!hasCode(error, 403, 404)) throw error;
      return { items: [], unavailable: error.code === 403 ? 'forbidden' : 'no-crd' };
    }
  }

  private async each<T>(call: (name: OutputName) => Promise<T>): Promise<Record<OutputName, T>> {
    const [configMap, dnsEndpoint, routerRequest] = await Promise.all([
      call('configMap'),
      call('dnsEndpoint'),
      call('routerRequest'),
    ]);
    return { configMap, dnsEndpoint, routerRequest };
  }
}
