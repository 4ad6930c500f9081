import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { get } from 'node:https';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { afterAll, afterEach, beforeAll, expect } from 'vitest';
import { findBinaries } from '../../cli/dev/binaries.js';
import { ControlPlane, freePorts, kubeconfigText } from '../../cli/dev/control-plane.js';
import { webhookConfiguration } from '../../cli/installation/objects.js';
import { CONFIG_WEBHOOK_PATH, WEBHOOK_PATH } from '../../server/webhook.js';
import { ignoring } from '../../shared/kube/api-error.js';
import { pathOf } from '../../shared/kube/paths.js';
import { Client, MERGE, NAMESPACE } from './client.js';
import { FRAMEWORK, PORTLEASE, ROOT } from './processes.js';
import { Relay } from './relay.js';
import { service } from './services.js';

/** An address for pools that no packet is sent to. */
export const ADDRESS = '192.0.2.10';

/** It states `defaultClass`, which would otherwise depend on the statuses that a test has written before the start. */
export const onePool = (pool = {}, rest = {}) => ({
  defaultClass: true,
  ...rest,
  pools: [{ addresses: [ADDRESS], ...pool }],
});

/** A real etcd and kube-apiserver, and portlease's real processes. */
export class TestCluster extends Client {
  relays = [];

  constructor(
    public plane,
    kubectl,
  ) {
    super(plane.kubeconfig, kubectl);
  }

  static async start(args = [], environment = process.env) {
    // Tests trade memory and durability for time. The benchmark measures both programs as they ship.
    const env = process.env.BENCHMARK ? {} : { GOGC: '400', ETCD_UNSAFE_NO_FSYNC: 'true' };
    const binaries = await findBinaries(console.error, environment);
    return new TestCluster(await ControlPlane.start(binaries, { args, env }), binaries.kubectl);
  }

  get tls() {
    return ['--tls-cert', join(this.plane.folder, 'tls.crt'), '--tls-key', join(this.plane.folder, 'tls.key')];
  }

  async serve(args = [], { env = {}, tls = this.tls, port = 0, program = [PORTLEASE], prefix = [] } = {}) {
    const command = [
      ...prefix,
      process.execPath,
      ...[program].flat(),
      'serve',
      '--host=127.0.0.1',
      `--port=${port}`,
      '--leader-seconds=3',
      ...tls,
      ...args,
    ];
    const running = this.start(command, { env });
    const listening = Number((await running.says(/"port":(\d+).*"serving"/))[1]);
    return Object.assign(running, {
      port: listening,
      url: `${tls.length > 0 ? 'https' : 'http'}://127.0.0.1:${listening}`,
    });
  }

  /** The value of one of a replica's metrics, which has no labels. */
  async metric({ url }, name) {
    const [response] = await once(get(`${url}/metrics`, { ca: this.plane.pair.cert }), 'response');
    return Number(new RegExp(`^portlease_${name} (.*)$`, 'm').exec(await text(response))[1]);
  }

  /** Waits until the replica has begun and finished a sweep. It needs a short `--sweep-seconds`. */
  async swept(replica) {
    const last = () => this.metric(replica, 'last_sweep_timestamp_seconds');
    // The first that ends may have begun before this call.
    for (const _ of [1, 2]) {
      const before = await last();
      await expect.poll(last, { message: 'a sweep ends' }).toBeGreaterThan(before);
    }
  }

  /** Stores a config that can't be used, and waits until the replica has read it. */
  async breakConfig(replica, config) {
    await this.configure(config);
    await expect.poll(() => this.metric(replica, 'config_broken')).toBe(1);
  }

  async agent(args = []) {
    const running = this.start([process.execPath, PORTLEASE, 'agent', ...args]);
    await running.says(/"forwarding"/);
    return running;
  }

  /** One function under the Functions Framework. */
  async framework(target, { env = {}, source = ROOT, main = FRAMEWORK } = {}) {
    const [port] = await freePorts(1);
    const running = this.start([process.execPath, main, `--target=${target}`, `--source=${source}`, `--port=${port}`], {
      env: { NODE_ENV: 'test', ...env },
    });
    // It can't be given port 0, and another test may have taken this one meanwhile.
    const [said] = await running.says(/Serving function|EADDRINUSE/);
    if (said === 'EADDRINUSE') return this.framework(target, { env, source, main });
    return Object.assign(running, { port, url: `http://127.0.0.1:${port}` });
  }

  /** With several replicas, a Service's `replica` label says which one is called. */
  async register(replicas, { path = '/assign-ports', timeoutSeconds = 10, probe = true } = {}) {
    const configuration = webhookConfiguration(NAMESPACE);
    const [webhook] = configuration.webhooks;
    const caBundle = Buffer.from(this.plane.pair.cert).toString('base64');
    const others = replicas.map((_, index) => `${index}`).slice(1);
    configuration.webhooks = replicas.map(({ port }, index) => ({
      ...webhook,
      timeoutSeconds,
      name: index === 0 ? webhook.name : `${index}.${webhook.name}`,
      clientConfig: { url: `https://127.0.0.1:${port}${path}`, caBundle },
      objectSelector:
        index > 0
          ? { matchLabels: { replica: `${index}` } }
          : { matchExpressions: [{ key: 'replica', operator: 'NotIn', values: ['none', ...others] }] },
    }));
    await this.api.apply(WEBHOOK_PATH, configuration);
    if (probe) await expect.poll(() => this.webhookIsCalled()).toBe(true);
  }

  async registerConfigCheck({ port }) {
    const client = { url: `https://127.0.0.1:${port}/check-config`, caBundle: btoa(this.plane.pair.cert) };
    await this.api.apply(CONFIG_WEBHOOK_PATH, webhookConfiguration(NAMESPACE, client, 'check-config'));
    const path = pathOf('ConfigMap', NAMESPACE, 'portlease-config');
    const broken = { ...(await this.api.get(path)), data: {} };
    await expect
      .poll(() => this.api.replace(path, broken, { query: { dryRun: 'All' } }).catch(({ code }) => code))
      .toBe(403);
  }

  webhookIsCalled() {
    const probe = service('probe', [9], { loadBalancerClass: 'portlease.dev/lb' });
    return this.create(probe, { dryRun: 'All' }).then(
      (stored) => Boolean(stored.metadata.annotations || stored.warnings),
      (error) => error.message.includes('portlease.dev'),
    );
  }

  /** The usual start: a config, one replica, and its webhook. */
  async run(config = onePool(), args = [], options = {}) {
    if (config) await this.configure(config);
    const replica = await this.serve(args, options);
    await this.register([replica]);
    return replica;
  }

  /** A relay to the API server, or to a plain HTTP port. Its `env` makes a process go through it. */
  async relay(plainPort = undefined) {
    const relay = await Relay.start(this.plane.pair, plainPort ?? this.plane.port, plainPort === undefined);
    this.relays.push(relay);
    return Object.assign(relay, { env: { KUBECONFIG: this.kubeconfigFor(relay.port) } });
  }

  kubeconfigFor(port, token = this.plane.token) {
    return this.file(
      `kubeconfig-${port}-${token.slice(-8)}`,
      kubeconfigText(`https://127.0.0.1:${port}`, this.plane.pair.cert, token),
    );
  }

  file(name, content) {
    writeFileSync(join(this.plane.folder, name), content);
    return join(this.plane.folder, name);
  }

  async node(
    name,
    addresses,
    { ready = true, annotations = undefined, labels = undefined, nodeInfo = undefined, external = [] } = {},
  ) {
    const path = pathOf('Node', undefined, name);
    await this.api.apply(path, { apiVersion: 'v1', kind: 'Node', metadata: { name, annotations, labels } });
    const status = {
      addresses: [
        ...addresses.map((address) => ({ type: 'InternalIP', address })),
        ...external.map((address) => ({ type: 'ExternalIP', address })),
      ],
      nodeInfo,
      conditions: [{ type: 'Ready', status: ready ? 'True' : 'False' }],
    };
    await this.api.call('PATCH', `${path}/status`, { body: { status }, contentType: MERGE });
  }

  /** A pod can't be created without one, and no controller makes it here. */
  async defaultServiceAccount(namespace) {
    await this.api.create(pathOf('ServiceAccount', namespace), { metadata: { name: 'default' } }).catch(ignoring(409));
  }

  async hostPortPod(name, hostPort) {
    await this.defaultServiceAccount('default');
    const containers = [{ name, image: 'none', ports: [{ containerPort: 80, hostPort }] }];
    await this.api.create(pathOf('Pod', 'default'), {
      metadata: { name, labels: { app: name } },
      spec: { nodeName: 'node', containers },
    });
  }

  async reset() {
    await this.stopAll();
    for (const relay of this.relays.splice(0)) relay.close();
    const clear = (path) => this.api.call('DELETE', path, { timeoutMs: 120_000 });
    const services = await this.api.list(pathOf('Service'));
    for (const kind of ['Mutating', 'Validating']) await clear(pathOf(`${kind}WebhookConfiguration`));
    for (const namespace of new Set(services.map(({ metadata }) => metadata.namespace))) {
      await clear(`${pathOf('Service', namespace)}?fieldSelector=metadata.name!=kubernetes`);
      await clear(pathOf('Event', namespace));
    }
    const pods = await this.api.list(pathOf('Pod'));
    for (const namespace of new Set(pods.map(({ metadata }) => metadata.namespace)))
      await clear(`${pathOf('Pod', namespace)}?gracePeriodSeconds=0`);
    await Promise.all(
      [
        pathOf('Node'),
        ...['ConfigMap', 'Lease', 'DaemonSet', 'Secret', 'EndpointSlice'].map((kind) => pathOf(kind, NAMESPACE)),
        pathOf('EndpointSlice', 'default'),
      ].map(clear),
    );
  }

  async stop() {
    await this.stopAll();
    for (const relay of this.relays) relay.close();
    await this.plane.stop();
  }
}

let shared;

/** Starting a control plane costs as much as several tests, so a worker keeps one for all of its files. */
function sharedCluster() {
  shared ??= TestCluster.start(['--service-cluster-ip-range=127.96.0.0/16,fd00:96::/112']).then((cluster) => {
    // Vitest ends a worker with this signal, and the control plane cleans up only on an exit.
    process.once('SIGTERM', () => process.exit());
    cluster.grantRbac = () => {
      throw new Error(
        'its policies would break later files: give withCluster arguments, for a control plane of its own',
      );
    };
    return cluster;
  });
  return shared;
}

/** A control plane that is emptied after each test. With `args` for kube-apiserver, the file gets one of its own. */
export function withCluster(use, args = undefined) {
  let cluster;
  beforeAll(async () => {
    cluster = await (args ? TestCluster.start(await args()) : sharedCluster());
    use(cluster);
  });
  afterEach(async ({ task }) => {
    if (task.result?.state === 'fail') for (const { stderr } of cluster.processes) console.error(stderr.slice(-3000));
    await cluster.reset();
  });
  afterAll(() => args && cluster?.stop());
}
