// What the page shows, which is also the form of /services.json. All of it is pure.

import { isIP } from 'node:net';
import { assignedName, declaredScheme } from '../../features/host-names/annotations.js';
import { isControllerService } from '../../features/host-names/exposure.js';
import { SCHEMES, WEB_PORTS } from '../../features/host-names/host-name.js';
import { namesOnLan } from '../../features/host-names/mdns/node-record.js';
import { planRouteNames } from '../../features/host-names/mdns/route-names.js';
import { describeRoute } from '../../features/host-names/routes/route.js';
import { isPageService } from '../../features/page/index.js';
import { publicSideOf } from '../../features/sharing/mapping.js';
import { publicPortsOf } from '../../features/sharing/public-condition.js';
import type { ClusterState } from '../../shared/allocator/cluster-state.js';
import type { ServiceCache } from '../../shared/cluster/service-cache.js';
import type { Service, ServicePort } from '../../shared/kube/objects.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import { isHostName, keyOf, portsOf, sourceRangesOf, splitKey } from '../../shared/kube/service.js';
import type { LeaseView } from '../../shared/model/lease.js';
import { numbersFrom, runsOf } from '../../shared/model/port-runs.js';
import type { Protocol } from '../../shared/model/ports.js';
import { portName } from '../../shared/model/ports.js';
import { endpoint } from '../../shared/util/ip.js';
import type { Answering } from '../views/answering.js';
import { answeringOf } from '../views/answering.js';
import { grantsOf, isUsersLoadBalancer } from '../views/served-by.js';
import type { PortView } from '../views/service-view.js';
import { portViewer } from '../views/service-view.js';

export interface Listing {
  /** False while portlease can't follow the cluster. `services` are then as it saw them last. */
  isCurrent: boolean;
  services: Entry[];
}

/** A LoadBalancer Service, or a `.local` name of someone's own route. */
export interface Entry {
  namespace: string;
  name: string;
  /** `down` has no ready pod, and `pending` no address. */
  state: 'up' | 'down' | 'pending';
  urls: string[];
  /** Those that no URL leads to. Consecutive ones are one item. */
  ports: ListedPort[];
  /** Set while it is open to the Internet. */
  public?: { ports: ListedPort[]; until?: string; isForFriends: boolean };
}

export interface ListedPort {
  name?: string;
  protocol: Protocol;
  /** As in `192.168.1.10:2456-2457`. */
  address: string;
}

export interface Seen {
  services: Pick<ServiceCache, 'get' | 'loadBalancers'>;
  /** For each Service with a ready endpoint: the nodes that have one. */
  podNodes: Map<ServiceKey, Set<string>>;
  state: ClusterState;
  leases: LeaseView;
  now: number;
}

/** So that app-2 comes before app-10. */
const BY_NAME = new Intl.Collator('en', { numeric: true });

const NO_CONTROLLERS = { classes: [], gateways: [], controllers: new Map() };

/** Web apps come first, and each kind is in the order of its names. */
export function entriesOf(seen: Seen): Entry[] {
  const { podNodes, state, now } = seen;
  const services = seen.services.loadBalancers().filter(isListed);
  const answering = answeringOf(state, services, (key) => podNodes.get(key) ?? new Set(), now);
  const byKey = new Map(services.map((service) => [keyOf(service), entryOf(service, answering, seen)]));
  const entries = [...byKey.values()];
  for (const { entry, backends } of ownRoutes(seen)) {
    const behind = backends.length === 1 ? byKey.get(backends[0] ?? '') : undefined;
    if (behind) behind.urls.unshift(...entry.urls);
    else entries.push(entry);
  }
  return entries.sort((a, b) => Math.sign(b.urls.length) - Math.sign(a.urls.length) || BY_NAME.compare(a.name, b.name));
}

/** Source ranges say that a Service is not for everyone at home. */
function isListed(service: Service): boolean {
  return isUsersLoadBalancer(service) && sourceRangesOf(service).length === 0 && !isPageService(service);
}

function entryOf(service: Service, answering: Answering, { podNodes, state, now }: Seen): Entry {
  const specs = new Map(portsOf(service).map((port) => [portName(port), port]));
  const notAtHome = [assignedName(service), publicPortsOf(service)?.host];
  const views = grantsOf(service)
    .map(portViewer(service, answering))
    .map((view) => ({ ...view, host: view.addresses.find((each) => isHost(each) && !notAtHome.includes(each)) }));
  // An ingress controller has no page of its own.
  const mayBeWebApp = !isControllerService(service, state.config.pools, state.routing ?? NO_CONTROLLERS);
  const urlOf = (view: (typeof views)[number]): string | undefined =>
    view.url ?? (mayBeWebApp && view.host ? urlOnPort(specs.get(portName(view)), view, view.host) : undefined);
  const urls = views.flatMap((view) => urlOf(view) ?? []);

  const nameOf = (view: PortView): string => specs.get(portName(view))?.name ?? '';
  const others = views.filter((view) => view.host && !urlOf(view));
  const ports = runsOf(others, ({ outsidePort }) => outsidePort, nameOf).map((run) => {
    const [first] = run;
    const address = endpoint(first.host ?? '', numbersFrom(first.outsidePort, run.length));
    return { name: nameOf(first) || undefined, protocol: first.protocol, address };
  });
  const health = podNodes.has(keyOf(service)) ? 'up' : 'down';
  return {
    ...splitKey(keyOf(service)),
    state: urls.length + ports.length > 0 ? health : 'pending',
    urls,
    ports,
    public: publicOf(service, now),
  };
}

/** Another load balancer may write anything in a status. */
function isHost(address: string): boolean {
  return isIP(address) !== 0 || isHostName(address);
}

function urlOnPort(spec: ServicePort | undefined, { outsidePort }: PortView, host: string): string | undefined {
  if (spec?.protocol !== 'TCP') return undefined;
  const scheme = declaredScheme(spec) ?? SCHEMES.find((each) => WEB_PORTS[each] === spec.port);
  const url = `${scheme}://${endpoint(host, outsidePort)}`;
  return scheme && URL.canParse(url) ? new URL(url).origin : undefined;
}

/** It never has the list of those who may visit. */
function publicOf(service: Service, now: number): Entry['public'] {
  const mapped = publicPortsOf(service);
  if (!mapped || (mapped.until ?? Number.POSITIVE_INFINITY) <= now) return undefined;
  const ports = runsOf(mapped.ports.map(publicSideOf)).map((run) => ({
    protocol: run[0].protocol,
    address: endpoint(mapped.host, numbersFrom(run[0].port, run.length)),
  }));
  const until = mapped.until === undefined ? undefined : new Date(mapped.until).toISOString();
  return { ports, until, isForFriends: mapped.allow !== undefined };
}

/** The `.local` names that portlease answers for, each with the Services that its route leads to. */
function ownRoutes({ services, podNodes, state, leases }: Seen): { entry: Entry; backends: ServiceKey[] }[] {
  const onLan = namesOnLan(state.nodeReports);
  // Such a Service has no endpoints, and still leads somewhere.
  const mayAnswer = (key: ServiceKey): boolean => podNodes.has(key) || services.get(key)?.spec.type === 'ExternalName';
  return planRouteNames(state, leases, []).flatMap(({ name, route: described }) => {
    const route = state.routing?.routes.withHost(name).find((each) => describeRoute(each) === described);
    if (!route || onLan.get(name) === 'taken') return [];
    const { backends } = route;
    const entry: Entry = {
      namespace: splitKey(route.key).namespace,
      name: name.replace(/\.local$/, ''),
      state: backends.length === 0 || backends.some(mayAnswer) ? 'up' : 'down',
      urls: [`${TLS_ONLY.includes(route.of.kind) ? 'https' : 'http'}://${name}`],
      ports: [],
    };
    return { entry, backends };
  });
}

const TLS_ONLY = ['TLSRoute', 'IngressRouteTCP'];
