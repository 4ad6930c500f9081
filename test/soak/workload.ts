import { ignoring } from '../../shared/kube/api-error.js';
import { pathOf } from '../../shared/kube/paths.js';
import { delay } from '../../shared/util/clock.js';
import { numbers, portsOf, service, shown } from '../support/services.js';

// What users do to a cluster, in the storm and in the simulation alike.

const NODE_ADDRESS = '192.0.2.10';
const MERGE_PATCH = 'application/merge-patch+json';
export const OWN_NAMESPACE = 'portlease-system';
export const DEFAULT_HOLD_SECONDS = 60;
// Small, so that ports change hands all the time, and across the border of two blocks.
const RANGE = numbers(20218, 16);
/** `tenant` has a quota, so its companions are in portlease's namespace. */
const KEYS = numbers(0, 12).map((index) => `${index % 3 ? 'default' : 'tenant'}/s${index}`);
const PORT_SETS = [
  [80],
  [80],
  [80, 443],
  [22],
  ['53/UDP'],
  [53, '53/UDP', 80],
  [7777, '7777/UDP'],
  [7777],
  [80, '80/UDP'],
  [80, 81, 82],
  [2456, 2457, 2458],

  [81],
  [443, 6443],
  [20222],
  [9100],
];
/** A range, and its `same-port`. */
const RANGES = [
  ['20232-20233'],
  ['7000-7002/UDP'],
  ['7000-7002/UDP', '7000-7002'],
  ['7000-7001/UDP', '7000-7001'],
  [],
  [],
  [],
  [],
];
const PLACEMENTS = ['80=80', '80=8080', '80=20223', '443=443', '81=80', '80=22', '80=80', null, null, null, null];

/** What the observer must know of the pool. */
export const rulesFor = (holdSeconds) => ({
  range: RANGE,
  forbidden: ['22/TCP', '6443/TCP', 20226, 9100, 20229],
  sometimesReserved: [20220],
  sometimesUsed: [81, 20231],
  neverMove: [53],
  holdMs: holdSeconds * 1000,
});

export class Workload {
  constructor(
    private api,
    private random,
    private holdSeconds,
    /** An ingress controller then holds port 80, and Services get host names. */
    private hasIngress = false,
  ) {}

  /** A node, a pod that keeps two host ports, the namespaces and the config. */
  async prepare() {
    const { api } = this;
    for (const name of ['default', 'tenant', 'red', OWN_NAMESPACE])
      await api.create(pathOf('Namespace'), { metadata: { name } }).catch(ignoring(409));
    const status = {
      addresses: [{ type: 'InternalIP', address: NODE_ADDRESS }],
      conditions: [{ type: 'Ready', status: 'True' }],
    };
    await api.create(pathOf('Node'), { metadata: { name: 'node' }, status });
    const quota = await api.create(pathOf('ResourceQuota', 'tenant'), {
      metadata: { name: 'quota' },
      spec: { hard: { services: '999' } },
    });
    await api.patch(`${pathOf('ResourceQuota', 'tenant', 'quota')}/status`, quota, { status: { hard: {} } });
    await api.create(pathOf('ServiceAccount', 'default'), { metadata: { name: 'default' } });
    await this.startPod('exporter', [9100, 20229]);
    await api.create(pathOf('ConfigMap', OWN_NAMESPACE), { metadata: { name: 'home-router' }, data: { table: '[]' } });
    const metadata = { name: 'portlease-config' };
    await api.create(pathOf('ConfigMap', OWN_NAMESPACE), { metadata, data: { 'config.yaml': this.config([]) } });
  }

  /** Once portlease runs. */
  async startIngress() {
    if (!this.hasIngress) return;
    await this.api.create(pathOf('IngressClass'), { metadata: { name: 'web' } });
    const options = { labels: { replica: '0' }, allocateLoadBalancerNodePorts: false };
    await this.api.create(pathOf('Service', 'default'), service('ingress', [80], options));
  }

  /** As the ingress controller does with each route that it has taken. */
  private async takeRoutes() {
    const body = { status: { loadBalancer: { ingress: [{ ip: NODE_ADDRESS }] } } };
    for (const { metadata } of await this.api.list(pathOf('Ingress')))
      await this.api.call('PATCH', `${pathOf('Ingress', metadata.namespace, metadata.name)}/status`, {
        body,
        contentType: MERGE_PATCH,
      });
  }

  mendConfig() {
    return this.configure(this.config([]));
  }

  /** One operation. `key` and `verb` say which event a Service's source would send for it. */
  draw() {
    const { random } = this;
    if (this.hasIngress && random() < 0.05) return { perform: () => this.takeRoutes() };
    if (random() < 0.03) return { perform: () => this.comeBack() };
    if (random() < 0.12) return { perform: this.drawMischief() };
    return random() < 0.02 ? { perform: this.drawClusterChange() } : this.drawServiceChange();
  }

  /** `red` retries creates that fail, and asks for the ports of others and takes that back. */
  private drawMischief() {
    const { api, random } = this;
    const name = random.pick(['r0', 'r1']);
    const labels = { replica: random.pick(['0', '1', '2']) };
    const create = (ports, spec) =>
      api.create(
        pathOf('Service', 'red'),
        service(name, ports, { namespace: 'red', labels, allocateLoadBalancerNodePorts: false, ...spec }),
        { attempts: 1 },
      );
    const path = pathOf('Service', 'red', name);
    const prefer = (value) =>
      api.call('PATCH', path, {
        body: { metadata: { annotations: { 'portlease.dev/prefer': value } } },
        contentType: MERGE_PATCH,
        query: { fieldManager: 'user' },
      });
    const [ports, target] = [random.pick([['53/UDP', 443], [80], [random.pick(RANGE)]]), random.pick(RANGE)];
    const failing = () => create(ports, { sessionAffinity: 'Wrong' });
    return random.pick([
      failing,
      failing,
      () => create([80]),
      () => prefer(`80=${target}`),
      () => prefer(`80=${target}`),
      () => prefer(null),
      () => api.delete(path),
    ]);
  }

  private drawClusterChange() {
    const pod = pathOf('Pod', 'default', 'visitor');
    return this.random.pick([
      () => this.startPod('visitor', [81, 20231]),
      () => this.api.call('DELETE', pod, { body: { gracePeriodSeconds: 0 } }),
      () => this.configure(this.config([20220])),
      () => this.configure('pools: broken'),
      ...Array(5).fill(() => this.mendConfig()),
    ]);
  }

  private drawServiceChange() {
    const { api, random } = this;
    const key = random.pick(KEYS);
    const [namespace, name] = key.split('/');
    const path = pathOf('Service', namespace, name);
    const labels = { replica: random.pick(['0', '1', '2']) };
    const ports = random.pick(PORT_SETS);
    const once = { attempts: 1 };
    const create = () =>
      api.create(
        pathOf('Service', namespace),
        service(name, ports, { namespace, labels, allocateLoadBalancerNodePorts: false }),
        once,
      );
    const edit = (metadata, spec) => () =>
      api
        .call('PATCH', path, {
          ...once,
          body: { metadata: { labels, ...metadata }, spec },
          contentType: MERGE_PATCH,
          query: { fieldManager: 'user' },
        })
        .catch((error) => (error.code === 404 ? create() : Promise.reject(error)));
    const annotate = (annotation, values) =>
      edit({ annotations: { [`portlease.dev/${annotation}`]: random.pick(values) } });
    const asLoadBalancer = edit({}, { type: 'LoadBalancer', allocateLoadBalancerNodePorts: false });
    const [range = null, samePort = null] = random.pick(RANGES);
    const ofNames = [
      ['update', annotate('host', ['photos', 'photos', 's1', 'false', null, null])],
      ['update', edit({}, { loadBalancerSourceRanges: random.pick([['192.0.2.0/24'], null, null]) })],
    ];
    const [verb, perform] = random.pick([
      ...(this.hasIngress ? ofNames : []),
      ['update', edit({ annotations: { 'portlease.dev/port-range': range, 'portlease.dev/same-port': samePort } })],
      ['add', create],
      ['update', edit({}, { ports: portsOf(ports) })],
      ['update', edit({}, { ports: portsOf(ports) })],
      ['update', annotate('pin', PLACEMENTS)],
      ['update', annotate('prefer', PLACEMENTS)],
      ['update', annotate(random.pick(['publish', 'router']), ['true', 'true', null])],
      ['delete', edit({}, { type: 'ClusterIP' })],
      ['update', asLoadBalancer],
      ['update', asLoadBalancer],
      ['delete', () => api.delete(path)],
      ['delete', () => api.delete(path).then(create)],
      ['delete', () => this.rename(key, labels)],
      ['add', () => this.copy(key, labels, { loadBalancerSourceRanges: random.pick([['192.0.2.0/24'], undefined]) })],
      ['delete', () => this.reapply(key, labels)],
    ]);
    return { key, verb, perform };
  }

  /** As Helm does when an upgrade renames a Service: the new one first, then the old one goes. */
  private async rename(key, labels) {
    if (await this.copy(key, labels)) await this.api.delete(pathOf('Service', ...key.split('/')));
  }

  /** Makes another Service for the same pods. It lets in the same clients, unless `changes` says otherwise. */
  private async copy(key, labels, changes = {}) {
    const [namespace, name] = key.split('/');
    const next = this.random
      .pick(KEYS.filter((each) => each !== key && each.startsWith(`${namespace}/`)))
      .split('/')[1];
    const old = await this.api.get(pathOf('Service', namespace, name));
    if (!old) return undefined;
    const { selector, ports, loadBalancerSourceRanges } = old.spec;
    await this.api.delete(pathOf('Service', namespace, next));
    const renamed = service(next, ports, {
      namespace,
      labels,
      selector,
      loadBalancerSourceRanges,
      allocateLoadBalancerNodePorts: false,
      ...changes,
    });
    return this.api.create(pathOf('Service', namespace), renamed, { attempts: 1 });
  }

  /** Deletes a Service, and applies the same manifest a little later. */
  private async reapply(key, labels) {
    const [namespace, name] = key.split('/');
    const old = await this.api.get(pathOf('Service', namespace, name));
    if (!old) return;
    const { selector, ports, loadBalancerSourceRanges } = old.spec;
    await this.api.delete(pathOf('Service', namespace, name));
    await delay(this.api.clock, this.random() * 300);
    const again = service(name, ports, {
      namespace,
      labels,
      selector,
      loadBalancerSourceRanges,
      allocateLoadBalancerNodePorts: false,
    });
    await this.api.create(pathOf('Service', namespace), again, { attempts: 1 });
  }

  /** A Service gains a port that can't be beside its first, and is then deleted and applied again. */
  private async comeBack() {
    const { api, random } = this;
    const [first, added] = random.pick([
      [9099, 9100],
      ['22/UDP', 22],
      [6443, '6443/UDP'],
    ]);
    const name = `back-${Number.parseInt(first, 10)}`;
    const path = pathOf('Service', 'default', name);
    const options = { labels: { replica: random.pick(['0', '1', '2']) }, allocateLoadBalancerNodePorts: false };
    const create = (ports) => () =>
      api.create(pathOf('Service', 'default'), service(name, ports, options), { attempts: 1 });
    const grow = () =>
      api.call('PATCH', path, {
        body: { spec: { ports: portsOf([first, added]) } },
        contentType: MERGE_PATCH,
        query: { fieldManager: 'user' },
      });
    for (const step of [create([first]), grow, () => api.delete(path), create([first, added])]) {
      await step();
      for (let waits = 0; waits < 10; waits++) {
        await delay(api.clock, random() * 400);
        const stored = await api.get(path);
        if (!stored || shown(stored).length === stored.spec.ports.length) break;
      }
    }
    await api.delete(path);
  }

  private config(reserved) {
    const router = { namespaces: ['*'], gateway: '192.0.2.1' };
    const pool = { addresses: [NODE_ADDRESS], range: RANGE, reserved: [20226, ...reserved], router };
    if (this.hasIngress)
      pool.hostNames = { domain: 'example.org', namespaces: ['*'], ingressService: 'default/ingress' };
    return JSON.stringify({
      pools: [{ ...pool, holdFor: this.holdSeconds === DEFAULT_HOLD_SECONDS ? undefined : `${this.holdSeconds}s` }],
    });
  }

  private configure(text) {
    const body = { data: { 'config.yaml': text } };
    return this.api.call('PATCH', pathOf('ConfigMap', OWN_NAMESPACE, 'portlease-config'), {
      body,
      contentType: MERGE_PATCH,
    });
  }

  private startPod(name, hostPorts) {
    const ports = hostPorts.flatMap((hostPort) =>
      ['TCP', 'UDP'].map((protocol) => ({ containerPort: hostPort, hostPort, protocol })),
    );
    const spec = { nodeName: 'node', containers: [{ name, image: 'none', ports }] };
    return this.api.create(pathOf('Pod', 'default'), { metadata: { name }, spec });
  }
}
