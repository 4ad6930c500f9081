import { setMaxListeners } from 'node:events';
import type { Core, FeatureWatcher, WatchHost } from '../../shared/feature.js';
import type { ReconcileRequests } from '../../shared/kube/declared-watch.js';
import type { ConfigMap, Service } from '../../shared/kube/objects.js';
import type { Lease } from '../../shared/model/lease.js';
import type { Pool } from '../../shared/model/pool.js';
import { parseRecord } from '../../shared/records/used-ports.js';
import { isWebPort } from './host-name.js';
import type { RouteSource } from './routes/source.js';
import { usesCertManager } from './routes/source.js';
import { RouteWatches } from './routes/watches.js';

/**
 * What host names need of a process that watches the cluster. Routes are watched only while a pool has names, and
 * Certificates only while one has an issuer.
 */
export class NameWatcher implements FeatureWatcher {
  private routing?: { inputs: RouteWatches; stop: AbortController };
  private stopCertificates?: AbortController;
  /** By node's record: whether another device has each of its `.local` names. */
  private readonly localNames = new Map<string, Map<string, boolean>>();

  constructor(
    private readonly parts: Pick<Core, 'api' | 'names' | 'services'> & { routes: RouteSource },
    private readonly host: WatchHost,
  ) {}

  /** `pools` are those that have host names. */
  follow(pools: Pool[]): void {
    this.followRoutes(pools.length > 0);
    this.followCertificates(usesCertManager(pools));
  }

  private followRoutes(isOn: boolean): void {
    if (isOn === (this.routing !== undefined)) return;
    this.routing?.stop.abort();
    this.routing = undefined;
    if (!isOn) return;
    const stop = new AbortController();
    const signal = AbortSignal.any([this.host.signal, stop.signal]);
    // Each watch listens to it, and Node would warn of a leak past ten.
    setMaxListeners(0, signal);
    this.routing = { inputs: new RouteWatches(this.parts, this.host, signal), stop };
    this.host.followServices();
    for (const each of this.routing.inputs.all()) void this.host.follow(each, signal);
  }

  private followCertificates(isOn: boolean): void {
    if (isOn === (this.stopCertificates !== undefined)) return;
    this.stopCertificates?.abort();
    this.stopCertificates = undefined;
    if (!isOn || !this.routing) return;
    this.stopCertificates = new AbortController();
    const signal = AbortSignal.any([this.host.signal, this.stopCertificates.signal]);
    void this.host.follow(this.routing.inputs.certificateWatch(), signal);
  }

  onService(service: Service, deleted: boolean, before?: Service): ReconcileRequests {
    return this.routing?.inputs.onService(service, deleted, before) ?? {};
  }

  /** Names lead to whichever controller has port 80 or 443. */
  onPorts(leases: Lease[]): ReconcileRequests {
    return { fullResync: this.routing !== undefined && leases.some(({ port }) => isWebPort(port)) };
  }

  /** The holders of the `.local` names of which this node now says something else. */
  onRecord(record: ConfigMap, deleted: boolean): ReconcileRequests {
    const reports = deleted ? [] : (parseRecord(record)?.localNames ?? []);
    const before = this.localNames.get(record.metadata.name) ?? new Map<string, boolean>();
    const after = new Map(reports.map(({ name, taken }) => [name, taken === true]));
    this.localNames.set(record.metadata.name, after);
    const names = [...new Set([...before.keys(), ...after.keys()])];
    const changed = names.filter((name) => before.get(name) !== after.get(name));
    return { services: changed.flatMap((name) => this.parts.names.current().holderOf(name) ?? []) };
  }
}
