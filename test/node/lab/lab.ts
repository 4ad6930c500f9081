import { existsSync, mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { isIPv6 } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, afterEach, beforeAll, beforeEach, expect, onTestFinished, vi } from 'vitest';
import { STOCK_IMAGE } from '../../../cli/installation/image.js';
import { webhookConfiguration } from '../../../cli/installation/objects.js';
import { selfSigned } from '../../../server/certificate.js';
import { CONFIG_WEBHOOK_PATH, WEBHOOK_PATH } from '../../../server/webhook.js';
import { pathOf } from '../../../shared/kube/paths.js';
import { Client, MERGE, NAMESPACE } from '../../support/client.js';
import { megabytesOf, PORTLEASE, run, succeed } from '../../support/processes.js';
import { withResolver } from '../../support/resolver-files.js';
import { service } from '../../support/services.js';
import { call } from '../../support/traffic.js';
import { STUB_RESOLVER, startStubResolver } from './resolver.js';

/** portlease takes the usual one for public, so the page's tests have a private one. */
export const LAN = process.env.LAB_LAN ?? '192.0.2';
export const NODE = `${LAN}.10`;
export const NODE2 = `${LAN}.11`;
export const CLIENT = `${LAN}.1`;
const BACKEND = join(import.meta.dirname, 'backend.cjs');
const { LAB_DIR, LAB_NAME, KUBEBUILDER_ASSETS } = process.env;
if (!LAB_DIR) throw new Error('these tests call addresses of their own lab: start them with npm run test:node');

/** A command in a node's network namespace. The tests themselves run in the client's. */
export const inNamespace = (node, ...command) => ['ip', 'netns', 'exec', `${LAB_NAME}-${node}`, ...command];
export const onNode = (...command) => inNamespace('node', ...command);

/** A Service for the pods of `deploy(app)`, by named target ports. */
export function exposing(app, ports, options = {}, name = app) {
  const object = service(name, ports, { selector: { app }, ...options });
  for (const port of object.spec.ports) port.targetPort = port.protocol.toLowerCase();
  return object;
}

/** The name of whoever answers on the node, or `closed`. */
export async function whoAnswers(port, protocol = 'TCP', host = NODE) {
  const [name] = (await call(host, port, protocol)).split(' ');
  return name === 'silent' ? 'closed' : name;
}

export const answers = (name, ...target) =>
  expect.poll(() => whoAnswers(...target), { message: `${target}`, timeout: 60_000, interval: 200 }).toBe(name);

/** Calls a port again and again. The function that it returns stops that, and lists who answered. */
export function keepCalling(...target) {
  const heard = new Set();
  let calling = true;
  const calls = (async () => {
    for (; calling; await sleep(30)) {
      const name = await whoAnswers(...target);
      // A UDP client sends again, since a source port can meet a conntrack entry that an earlier test left.
      heard.add(name === 'closed' && target[1] === 'UDP' ? await whoAnswers(...target) : name);
    }
  })();
  return async () => {
    calling = false;
    await calls;
    return [...heard];
  };
}

class Lab extends Client {
  paused = [];

  constructor() {
    super(join(LAB_DIR, 'kubeconfig'), join(KUBEBUILDER_ASSETS, 'kubectl'));
  }

  /** `probe` runs as on a desktop, which resolves `.local` names. */
  cli(args, input = undefined) {
    return args.startsWith('probe') ? this.cliWith({ nameserver: STUB_RESOLVER }, args) : super.cli(args, input);
  }

  cliWith(resolver, args) {
    return run(withResolver(this, resolver, [process.execPath, PORTLEASE, ...args.split(' ')]), { env: this.env });
  }

  async deploy(
    app,
    {
      namespace = 'default',
      replicas = 1,
      command = undefined,
      port = 8080,
      hostPort = undefined,
      volumeMounts = undefined,
      ...podSpec
    } = {},
  ) {
    const securityContext = {
      runAsNonRoot: true,
      runAsUser: 1000,
      allowPrivilegeEscalation: false,
      capabilities: { drop: ['ALL'] },
      seccompProfile: { type: 'RuntimeDefault' },
    };
    const container = {
      name: app,
      image: STOCK_IMAGE,
      command,
      env: [
        { name: 'NAME', value: app },
        { name: 'PORT', value: `${port}` },
      ],
      ports: ['TCP', 'UDP'].map((protocol) => ({
        name: protocol.toLowerCase(),
        containerPort: port,
        hostPort,
        protocol,
      })),
      readinessProbe: { tcpSocket: { port }, periodSeconds: 1 },
      securityContext,
      volumeMounts,
    };
    const template = {
      metadata: { labels: { app } },
      spec: { terminationGracePeriodSeconds: 1, containers: [container], ...podSpec },
    };
    await this.apply({
      apiVersion: 'apps/v1',
      kind: 'Deployment',
      metadata: { name: app, namespace },
      spec: { replicas, selector: { matchLabels: { app } }, template },
    });
    expect(await this.kubectl(`-n ${namespace} rollout status deployment/${app} --timeout=90s`)).toMatchObject({
      code: 0,
    });
  }

  /** Installs portlease as pods, with one pool. */
  async install(pool = {}) {
    const installed = await this.cli('install');
    expect(installed.code, installed.stdout + installed.stderr).toBe(0);
    await this.configure({ pools: [pool] });
  }

  file(name, content) {
    writeFileSync(join(LAB_DIR, name), content);
    return join(LAB_DIR, name);
  }

  /** Starts `serve` with its webhook, for one pool on the node's address. `config` has the config's other keys. */
  async run(pool = {}, config = {}) {
    this.limited = await this.grantRbac();
    await this.configure({ ...config, pools: [{ image: 'lab.invalid/forward:1', ...pool }] });
    const pair = await selfSigned([CLIENT]);
    const tls = ['--tls-cert', this.file('webhook.crt', pair.cert), '--tls-key', this.file('webhook.key', pair.key)];
    const replica = this.start([process.execPath, PORTLEASE, 'serve', '--port=8443', '--leader-seconds=3', ...tls], {
      env: this.limited,
    });
    await replica.says(/"serving"/);
    const client = { url: `https://${CLIENT}:8443/assign-ports`, caBundle: btoa(pair.cert) };
    await this.api.apply(WEBHOOK_PATH, webhookConfiguration(NAMESPACE, client));
    const probe = service('probe', [9], { loadBalancerClass: 'portlease.dev/lb' });
    await expect.poll(async () => (await this.create(probe, { dryRun: 'All' })).metadata.annotations).toBeDefined();
    return replica;
  }

  serverPods() {
    return this.api.list(pathOf('Pod', NAMESPACE), { query: { labelSelector: 'app.kubernetes.io/component=server' } });
  }

  agent(...args) {
    return this.start(onNode(process.execPath, PORTLEASE, 'agent', ...args), { env: this.limited });
  }

  /** A program on the node itself that answers with `name`. */
  async listenOnNode(name, port) {
    await this.start(onNode(process.execPath, BACKEND), { env: { NAME: name, PORT: `${port}` } }).says(/listening/);
  }

  /**
   * RootlessKit on the node, with no right to low ports, and a backend named `inside` on port 7443 of its child.
   * The child reaches ClusterIPs through slirp4netns and the node's kube-proxy.
   */
  rootlessKit() {
    const state = mkdtempSync(join(LAB_DIR, 'rootless-'));
    const socket = join(state, 'api.sock');
    const script = `mount --bind "$0" /etc/subuid; mount --bind "$0" /etc/subgid; exec setpriv --bounding-set -net_bind_service rootlesskit "$@"`;
    const flags = [
      `--state-dir=${state}`,
      '--net=slirp4netns',
      '--port-driver=builtin',
      '--disable-host-loopback',
      '--pidns',
    ];
    const curl = (...args) => succeed(['curl', '-sf', '--noproxy', '*', '--unix-socket', socket, ...args]);
    return {
      socket,
      start: async () => {
        const command = onNode(
          'sh',
          '-ec',
          script,
          this.file('subid', 'root:100000:65536\n'),
          ...flags,
          process.execPath,
          BACKEND,
        );
        await this.start(command, { env: { NAME: 'inside', PORT: '7443' } }).says(/listening/);
        await expect.poll(() => existsSync(socket)).toBe(true);
      },
      bindings: async () => (JSON.parse(await curl('http://rootlesskit/v1/ports')) ?? []).sort((a, b) => a.id - b.id),
      bind: (spec) => curl('-d', JSON.stringify(spec), 'http://rootlesskit/v1/ports'),
      unbind: (id) => curl('-X', 'DELETE', `http://rootlesskit/v1/ports/${id}`),
    };
  }

  /** Starts all that a data plane needs. */
  async runPlane(dataPlane, pool = {}) {
    const replica = await this.run({ dataPlane, staticPorts: [7443], ...pool });
    if (dataPlane === 'proxy') return [replica, this.agent()];
    if (dataPlane !== 'rootlesskit') return [replica];
    const rootless = this.rootlessKit();
    await rootless.start();
    return [replica, this.agent('--socket', rootless.socket)];
  }

  /** Makes the client's own packets for `address` arrive at `target`, as a NAT in front of the node does. */
  async translate(address, target) {
    const tool = isIPv6(address) ? 'ip6tables' : 'iptables';
    await succeed(['ip', 'route', 'replace', address, 'via', target]);
    await succeed([tool, '-t', 'nat', '-A', 'OUTPUT', '-d', address, '-j', 'DNAT', '--to-destination', target]);
  }

  /** Gives the first node an ExternalIP until the test ends, either on its interface or behind a NAT. */
  async giveExternalIp(address, { behindNat }) {
    const path = pathOf('Node', undefined, 'node');
    const setAddresses = (addresses) =>
      this.api.call('PATCH', `${path}/status`, { body: { status: { addresses } }, contentType: MERGE });
    const before = (await this.api.get(path)).status.addresses;
    if (behindNat) await this.translate(address, NODE);
    else {
      await succeed(onNode('ip', 'addr', 'add', `${address}/32`, 'dev', 'eth0'));
      onTestFinished(() => succeed(onNode('ip', 'addr', 'del', `${address}/32`, 'dev', 'eth0')));
      await succeed(['ip', 'route', 'replace', address, 'via', NODE]);
    }
    await setAddresses([...before, { type: 'ExternalIP', address }]);
    onTestFinished(() => setAddresses(before));
  }

  /** The peak resident size of the pod of `portlease node`. */
  async nodePodMegabytes() {
    const pids = (await succeed(['pgrep', '-f', '^node --jitless'])).trim().split('\n');
    const ofThisLab = (await succeed(['ip', 'netns', 'pids', `${LAB_NAME}-node`])).split('\n');
    return megabytesOf(pids.find((pid) => ofThisLab.includes(pid)));
  }

  /** Stops one of the node's own programs, such as its kubelet, until `resume` or the end of the test. */
  async pause(program, node) {
    const pids = (await succeed(['ip', 'netns', 'pids', `${LAB_NAME}-${node}`])).trim().split('\n');
    const isIt = (pid) => existsSync(`/proc/${pid}`) && readFileSync(`/proc/${pid}/comm`, 'utf8') === `${program}\n`;
    const pid = Number(pids.find(isIt));
    process.kill(pid, 'SIGSTOP');
    this.paused.push(pid);
  }

  resume() {
    for (const pid of this.paused.splice(0)) process.kill(pid, 'SIGCONT');
  }

  async reset() {
    this.resume();
    await this.stopAll();
    for (const path of [WEBHOOK_PATH, CONFIG_WEBHOOK_PATH]) await this.api.delete(path);
    await this.kubectl('delete services -A --field-selector=spec.type=LoadBalancer');
    await this.kubectl(`-n ${NAMESPACE} delete configmaps,leases,daemonsets --all`);
    await this.kubectl('delete events -A --field-selector=source=portlease');
    await vi.waitFor(async () => expect(await this.api.list(pathOf('Pod', NAMESPACE))).toEqual([]), 60_000);
  }
}

/** The lab, with Deployments `a` and `b` running, emptied of all else after each test or, if they share a set-up, after all. */
export function withLab({ isShared = false } = {}) {
  const lab = new Lab();
  beforeAll(() => Promise.all([lab.deploy('a'), lab.deploy('b')]));
  beforeAll(startStubResolver);
  afterEach(async ({ task }) => {
    if (task.result?.state === 'fail') for (const { stderr } of lab.processes) console.error(stderr.slice(-3000));
    if (!isShared) await lab.reset();
  });
  afterAll(() => (isShared ? lab.reset() : lab.stopAll()));
  return lab;
}

/** The lab for tests that install portlease as pods. Each starts and ends with none installed. */
export function withInstallableLab() {
  const lab = withLab();
  const uninstall = async () => {
    await lab.cli('uninstall --yes');
    await lab.kubectl(`delete namespace ${NAMESPACE} --ignore-not-found --timeout=120s`);
  };
  beforeEach(uninstall);
  afterEach(async ({ task }) => {
    if (task.result?.state === 'fail')
      console.error((await lab.kubectl(`-n ${NAMESPACE} logs -l app.kubernetes.io/name=portlease --tail=30`)).stdout);
    await uninstall();
  });
  return lab;
}
