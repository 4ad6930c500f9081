import { pathOf } from '../../shared/kube/paths.js';

const PRIORITY = 'svccontroller.k3s.cattle.io/priorityclassname';
const nameOf = ({ metadata }) => `${metadata.namespace}/${metadata.name}`;
const portsOf = ({ spec }) => spec.ports.map(({ port, protocol }) => `${port}/${protocol}`);

/** k3s's ServiceLB on one node, with the scheduler that gives its pods their host ports. It also judges the outcome. */
export class ServiceLbModel {
  /** By Service. */
  private readonly services = new Map();
  private readonly pods = new Map();
  private readonly forwarded = new Map();
  /** The uids of the Services that portlease has served. */
  private readonly served = new Set();
  /** By name: when portlease last had it, served or not yet. Its leases may pass to a new Service of that name. */
  private readonly servedAt = new Map();
  /** By port: when a pod last let go of it. */
  private readonly leftAt = new Map();
  private lastWrite = 0;

  constructor(
    private world,
    private address,
  ) {}

  onChange({ plural, object, gone }) {
    const { scheduler, random } = this.world;
    const later = (step) => scheduler.after(random() ** 3 * 2000, step);
    if (plural === 'endpointslices')
      later(() =>
        this.writeStatus(`${object.metadata.namespace}/${object.metadata.labels['kubernetes.io/service-name']}`),
      );
    if (plural !== 'services') return;
    this.lastWrite = scheduler.now;
    const key = nameOf(object);
    const isLive = !gone && object.spec.type === 'LoadBalancer';
    if (object.spec.loadBalancerClass) {
      const owner = object.metadata.annotations['portlease.dev/helper-for'];
      return void this.forwarded.set(key, {
        owner,
        ports: isLive && object.status.loadBalancer.ingress ? portsOf(object) : [],
      });
    }
    this.checkWhoServes(object, isLive);
    if (isLive) this.services.set(key, object);
    else this.services.delete(key);
    later(() => this.sync(key));
  }

  /** As an upgrade of k3s does to each DaemonSet. */
  replacePod(key) {
    this.removePod(key);
    this.world.scheduler.after(this.world.random() * 500, () => this.sync(key));
  }

  /** The Services that ask for a port which a pod has let go of since this time. */
  askingForPortsLeft(since) {
    const isLeft = (port) => this.leftAt.get(port) > since;
    return [...this.services.values()].filter((service) => portsOf(service).some(isLeft)).map(nameOf);
  }

  checkSettled() {
    const { observer, scheduler } = this.world;
    if (scheduler.now - this.lastWrite < 30_000)
      observer.fault('endless writes', 'a Service changed while all was quiet');
    for (const [key, { ports, isScheduled }] of this.pods) {
      if (!isScheduled) observer.fault('waiting pod', key);
      for (const { owner, ports: leased } of this.forwarded.values())
        if (owner !== key && ports.some((port) => leased.includes(port)))
          observer.fault('served by both', `${ports} of ${key} and ${owner}`);
      observer.counts.leftToServiceLb++;
    }
  }

  private checkWhoServes(object, isLive) {
    const { observer } = this.world;
    const { uid, annotations = {} } = object.metadata;
    const { now } = this.world.scheduler;
    const isOurs = annotations[PRIORITY] !== undefined;
    if (!isLive && isOurs) this.servedAt.set(nameOf(object), now);
    if (!isLive) return void this.served.delete(uid);
    if (this.served.has(uid) && !isOurs) observer.fault('given back to ServiceLB', nameOf(object));
    // No other Service ever asks for this port.
    const followsOurs = Date.parse(object.metadata.creationTimestamp) - this.servedAt.get(nameOf(object)) < 90_000;
    if (`${portsOf(object)}` === '9099/TCP' && Object.keys(annotations).length > 0 && !followsOurs)
      observer.fault('taken from ServiceLB', nameOf(object));
    if (!isOurs || !object.status.loadBalancer.ingress?.[0].ports || this.served.has(uid)) return;
    this.served.add(uid);
    observer.counts.servedBesideServiceLb++;
  }

  private sync(key) {
    const service = this.services.get(key);
    const wanted =
      service && !service.metadata.annotations?.[PRIORITY] ? `${service.metadata.uid} ${portsOf(service)}` : undefined;
    if (this.pods.get(key)?.template === wanted) return;
    this.removePod(key);
    if (wanted) this.pods.set(key, { template: wanted, ports: portsOf(service), isScheduled: false });
    this.schedule();
  }

  private removePod(key) {
    const pod = this.pods.get(key);
    this.pods.delete(key);
    if (!pod?.isScheduled) return;
    for (const port of pod.ports) this.leftAt.set(port, this.world.scheduler.now);
    void this.call('DELETE', pathOf('Pod', 'kube-system', `svclb-${key.replace('/', '-')}`));
    this.writeStatus(key);
    this.schedule();
  }

  private schedule() {
    for (const [key, pod] of this.pods) {
      const isTaken = (port) =>
        [...this.pods.values()].some(({ ports, isScheduled }) => isScheduled && ports.includes(port));
      if (pod.isScheduled || pod.ports.some(isTaken)) continue;
      pod.isScheduled = true;
      const [namespace, name] = key.split('/');
      const labels = {
        'svccontroller.k3s.cattle.io/svcname': name,
        'svccontroller.k3s.cattle.io/svcnamespace': namespace,
      };
      const ports = pod.ports.map((port) => ({ hostPort: Number.parseInt(port, 10), protocol: port.split('/')[1] }));
      const body = {
        metadata: { name: `svclb-${namespace}-${name}`, labels },
        spec: { nodeName: 'node', containers: [{ ports }] },
      };
      void this.call('POST', pathOf('Pod', 'kube-system'), body);
      this.world.scheduler.after(this.world.random() * 1500, () => this.writeStatus(key));
    }
  }

  private writeStatus(key) {
    if (!this.services.has(key)) return;
    const ingress = this.pods.get(key)?.isScheduled ? [{ ip: this.address }] : null;
    void this.call('PATCH', `${pathOf('Service', ...key.split('/'))}/status`, {
      metadata: {},
      status: { loadBalancer: { ingress } },
    });
  }

  private call(method, path, body = undefined) {
    return this.world.model.request(method, path, { body, query: { fieldManager: 'k3s' } }).catch(() => {});
  }
}
