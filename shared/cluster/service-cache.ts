import { ASSIGNED_POOL } from '../annotations/names.js';
import type { Api } from '../kube/api.js';
import type { Service } from '../kube/objects.js';
import { pathOf } from '../kube/paths.js';
import type { ServiceKey } from '../kube/service.js';
import { annotationOf, ingressOf, keyOf, portsOf } from '../kube/service.js';
import { Store } from '../kube/store.js';
import { isCompanion } from '../model/classes.js';
import { portName } from '../model/ports.js';
import { outsidePortIn } from '../model/shown-ports.js';
import { addTo, removeFrom } from '../util/lists.js';
import { nodePortsOf } from './list-services.js';
import { isLoadBalancer, podsOf, trimmed } from './trim.js';

/** Every Service, with indexes. A watch and this process's own calls feed it. It may be behind, so it never frees a port. */
export class ServiceCache {
  readonly store: Store<Service, Service>;
  /** By `portName`. */
  readonly nodePorts = new Map<string, ServiceKey>();
  private readonly open = new Map<string, Service[]>();
  private readonly byPods = new Map<string, ServiceKey[]>();

  constructor(api: Api) {
    this.store = new Store(api, {
      path: pathOf('Service'),
      keep: (service) => this.keep(service),
      onChange: (key, before, after) => this.index(key, before, after),
    });
  }

  get isLive(): boolean {
    return this.store.isLive;
  }

  get(key: ServiceKey): Service | undefined {
    return this.store.getCached(key);
  }

  loadBalancers(): Service[] {
    return this.store.listCached().filter(isLoadBalancer);
  }

  /** The Services whose status shows this port, and the companions that forward it. */
  openOn(port: string): Service[] {
    return this.open.get(port) ?? [];
  }

  /** The Services that select the same pods as this one, which is among them once it is stored. */
  withSelectorOf(service: Service): ServiceKey[] {
    return this.byPods.get(podsOf(service) ?? '') ?? [];
  }

  /** Takes in one version of a Service, unless it has a later one. */
  upsert(service: Service, deleted: boolean): void {
    this.store.upsert(service, deleted);
  }

  /** A version that it has already is not copied again, so that a sweep does not hold each Service twice. */
  private keep(service: Service): Service {
    const known = this.get(keyOf(service));
    return known && known.metadata.resourceVersion === service.metadata.resourceVersion ? known : trimmed(service);
  }

  private index(key: ServiceKey, before: Service | undefined, after: Service | undefined): void {
    if (before) this.unindexPorts(key, before);
    if (after) this.indexPorts(key, after);
    const hadPods = before && podsOf(before);
    const hasPods = after && podsOf(after);
    if (hadPods === hasPods) return;
    if (hadPods) removeFrom(this.byPods, hadPods, key);
    if (hasPods) addTo(this.byPods, hasPods, key);
  }

  private indexPorts(key: ServiceKey, service: Service): void {
    for (const [port] of nodePortsOf(service)) this.nodePorts.set(port, key);
    for (const port of openPortsOf(service)) addTo(this.open, port, service);
  }

  private unindexPorts(key: ServiceKey, service: Service): void {
    for (const [port] of nodePortsOf(service)) if (this.nodePorts.get(port) === key) this.nodePorts.delete(port);
    for (const port of openPortsOf(service)) removeFrom(this.open, port, service);
  }
}

function openPortsOf(service: Service): string[] {
  const [entry] = ingressOf(service);
  if (!entry) return [];
  if (isCompanion(service) || !annotationOf(service, ASSIGNED_POOL)) return portsOf(service).map(portName);
  return (entry.ports ?? []).map(outsidePortIn(service)).map(portName);
}
