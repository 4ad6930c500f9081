import { json } from 'node:stream/consumers';
import { expect } from 'vitest';
import { stringify } from 'yaml';
import { baseObjects, pathOfObject } from '../../cli/installation/objects.js';
import { helperName } from '../../shared/annotations/helper-objects.js';
import { ignoring } from '../../shared/kube/api-error.js';
import { connectApi } from '../../shared/kube/credentials.js';
import { LEADER_LEASE } from '../../shared/kube/election.js';
import { pathOf, servicePath } from '../../shared/kube/paths.js';
import { shellWord } from '../../shared/util/shell.js';
import { PORTLEASE, Running, run, succeed } from './processes.js';
import { ingress, shown } from './services.js';

export const NAMESPACE = 'portlease-system';
export const MERGE = 'application/merge-patch+json';
const LOOPBACK_DNS = new URL('loopback-dns.cjs', import.meta.url).pathname;
const holder = (name) => (name.includes('/') ? name : `default/${name}`);

/** What a user does to a cluster, and sees of it. */
export class Client {
  api;
  processes = [];

  constructor(
    public kubeconfig,
    public kubectlPath,
  ) {
    this.api = connectApi({ kubeconfig });
  }

  get env() {
    const home = `${this.kubeconfig}-home`;
    return { KUBECONFIG: this.kubeconfig, KUBECACHEDIR: home, HELM_CACHE_HOME: home, HELM_CONFIG_HOME: home };
  }

  kubectl(args, input = undefined) {
    return run([this.kubectlPath, ...args.split(' ')], {
      env: this.env,
      input: typeof input === 'object' ? JSON.stringify(input) : input,
    });
  }

  /** The same, for a step that must succeed. If it failed, a later check that nothing has changed would pass. */
  async kubectlOk(args, input = undefined) {
    const result = await this.kubectl(args, input);
    expect(result.code, `kubectl ${args}\n${result.stderr}`).toBe(0);
    return result;
  }

  async apply(...objects) {
    const input = JSON.stringify({ apiVersion: 'v1', kind: 'List', items: objects });
    await succeed([this.kubectlPath, 'apply', '-f', '-'], { env: this.env, input });
  }

  cli(args, input = undefined) {
    return run([process.execPath, '--require', LOOPBACK_DNS, PORTLEASE, ...args.split(' ')], { env: this.env, input });
  }

  /** One whole sweep, which must succeed. Whatever portlease would do to the cluster as it is, it has done by then. */
  async repair() {
    const { code, stdout, stderr } = await this.cli('repair');
    expect(code, `${stdout}\n${stderr}`).toBe(0);
  }

  /** The command, still running. */
  startCli(args, options = {}) {
    return this.start([process.execPath, '--require', LOOPBACK_DNS, PORTLEASE, ...args.split(' ')], options);
  }

  /** The same at a real pseudo-terminal, whose keys `type` presses. */
  atTerminal(args) {
    const command = [process.execPath, '--require', LOOPBACK_DNS, PORTLEASE, ...args.split(' ')]
      .map(shellWord)
      .join(' ');
    const running = this.start(['script', '--quiet', '--return', '--command', command, '/dev/null'], {
      staysOpen: true,
    });
    return Object.assign(running, { type: (keys) => running.child.stdin.write(keys) });
  }

  async cliJson(args, input = undefined) {
    const { stdout, stderr } = await this.cli(`${args} -o json`, input);
    expect(stdout, stderr).not.toBe('');
    return JSON.parse(stdout);
  }

  start(command, { env = {}, ...options } = {}) {
    const running = new Running(command, { ...options, env: { ...this.env, ...env } });
    this.processes.push(running);
    return running;
  }

  async stopAll() {
    await Promise.all(this.processes.splice(0).map((running) => running.stop()));
  }

  async namespace(name, labels = undefined) {
    await this.api.create(pathOf('Namespace'), { metadata: { name, labels } }).catch(ignoring(409));
  }

  /** No quota controller runs without a node, so this also writes the status that the API server enforces. */
  async quota(namespace, hard, used = Object.fromEntries(Object.keys(hard).map((name) => [name, '0']))) {
    const quotas = pathOf('ResourceQuota', namespace);
    const quota = await this.api.create(quotas, { metadata: { name: 'quota' }, spec: { hard } });
    await this.api.patch(`${quotas}/quota/status`, quota, { status: { hard, used } });
  }

  /** Applies the shipped RBAC and policies. Returns the environment of a process that has only that RBAC. */
  async grantRbac() {
    await this.namespace(NAMESPACE);
    for (const object of baseObjects(NAMESPACE)) await this.api.apply(pathOfObject(object), object);
    const { status } = await this.api.create(`${pathOf('ServiceAccount', NAMESPACE, 'portlease')}/token`, { spec: {} });
    const config = JSON.parse((await this.kubectl('config view --raw -o json')).stdout);
    config.users[0].user = { token: status.token };
    return { KUBECONFIG: this.file('portlease-kubeconfig', JSON.stringify(config)) };
  }

  /** Returns the warnings that kubectl would print. */
  async configure(config) {
    await this.namespace(NAMESPACE);
    const metadata = { name: 'portlease-config', namespace: NAMESPACE };
    const data = { 'config.yaml': typeof config === 'string' ? config : stringify(config) };
    const warnings = [];
    const object = { apiVersion: 'v1', kind: 'ConfigMap', metadata, data };
    await this.api.apply(pathOfObject(object), object, { onWarning: (text) => warnings.push(text) });
    return warnings;
  }

  /** The stored Service, with the warnings that kubectl would print. */
  async create(object, query = {}) {
    const response = await this.api.transport.open('POST', pathOf('Service', object.metadata.namespace), {
      body: object,
      query,
    });
    return Object.assign(await json(response), { warnings: response.headers.warning ?? '' });
  }

  get(name) {
    return this.api.get(servicePath(holder(name)));
  }

  edit(name, body) {
    return this.api.call('PATCH', servicePath(holder(name)), {
      body,
      contentType: MERGE,
      query: { fieldManager: 'test' },
    });
  }

  writeStatus(name, entries, fieldManager) {
    const body = { status: { loadBalancer: { ingress: entries } } };
    return this.api.call('PATCH', `${servicePath(holder(name))}/status`, {
      body,
      contentType: MERGE,
      query: { fieldManager },
    });
  }

  delete(name) {
    return this.api.delete(servicePath(holder(name)));
  }

  async companion(name) {
    const at = (namespace) => this.get(`${namespace}/${helperName(holder(name))}`);
    return (await at(holder(name).split('/')[0])) ?? at(NAMESPACE);
  }

  /** Gives port 80 of a Service in `default` these endpoints, on port 8080. */
  endpoints(name, endpoints, manager = 'endpointslice-controller.k8s.io') {
    const metadata = {
      name: `${name}-endpoints`,
      namespace: 'default',
      labels: { 'kubernetes.io/service-name': name, 'endpointslice.kubernetes.io/managed-by': manager },
    };
    const slice = {
      apiVersion: 'discovery.k8s.io/v1',
      kind: 'EndpointSlice',
      metadata,
      addressType: 'IPv4',
      endpoints,
    };
    return this.api.apply(pathOf('EndpointSlice', 'default', metadata.name), {
      ...slice,
      ports: [{ name: 'tcp-80', port: 8080 }],
    });
  }

  /** The ports that its companion has kube-proxy forward. */
  async forwarded(name) {
    const companion = await this.companion(name);
    return ingress(companion).length > 0 ? companion.spec.ports.map(({ port }) => port) : [];
  }

  /** Waits for its status, and gives the ports in it. */
  async served(name) {
    await expect.poll(async () => shown(await this.get(name)), { message: `${name} is served` }).not.toEqual([]);
    return shown(await this.get(name));
  }

  async shows(name, ports) {
    await expect.poll(async () => shown(await this.get(name)), { message: `the ports of ${name}` }).toEqual(ports);
  }

  async showsOn(name, addresses, timeout = 30_000) {
    const read = async () => ingress(await this.get(name)).map(({ ip }) => ip);
    await expect.poll(read, { message: `the addresses of ${name}`, timeout }).toEqual(addresses);
  }

  async events(name) {
    const [namespace, short] = holder(name).split('/');
    const events = await this.api.list(pathOf('Event', namespace), {
      query: { fieldSelector: `source=portlease,involvedObject.name=${short}` },
    });
    return events.map(({ reason, message }) => `${reason}: ${message}`);
  }

  async told(name, pattern) {
    await expect.poll(async () => (await this.events(name)).join('\n')).toMatch(pattern);
  }

  blocks() {
    return this.api.list(pathOf('ConfigMap', NAMESPACE), { query: { labelSelector: 'portlease.dev/ledger' } });
  }

  /** Each lease as `80/TCP bound default/a`. */
  async leases() {
    const lines = (await this.blocks()).flatMap((block) => block.data.leases.split('\n').slice(1, -2));
    return lines.map((line) => line.split(' ').slice(0, 3).join(' '));
  }

  async held() {
    return (await this.leases()).filter((lease) => !lease.includes(' remembered '));
  }

  /** Waits until the record of used ports has this. Admission knows of a pod's host port only from then on. */
  async recorded(pattern) {
    const path = pathOf('ConfigMap', NAMESPACE, 'portlease-used-ports');
    await expect.poll(async () => JSON.stringify((await this.api.get(path))?.data)).toMatch(pattern);
  }

  /** Gives the leader's lease to another, so that the replicas watch and review, and none of them leads. */
  async letAnotherLead() {
    await this.api.delete(pathOf('Lease', NAMESPACE, LEADER_LEASE));
    await this.api.create(pathOf('Lease', NAMESPACE), {
      metadata: { name: LEADER_LEASE },
      spec: { holderIdentity: 'another', leaseDurationSeconds: 86_400 },
    });
  }

  async deleteLedger() {
    for (const { metadata } of await this.blocks())
      await this.api.delete(pathOf('ConfigMap', NAMESPACE, metadata.name));
  }

  async rewriteBlock(name, change) {
    const path = pathOf('ConfigMap', NAMESPACE, `portlease-ledger-${name}`);
    const block = await this.api.get(path);
    await this.api.replace(path, { ...block, data: { leases: change(block.data.leases) } });
  }
}
