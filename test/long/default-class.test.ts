import { afterEach, expect, test } from 'vitest';
import { parse, parseAllDocuments } from 'yaml';
import { WEBHOOK_PATH } from '../../server/webhook.js';
import { pathOf } from '../../shared/kube/paths.js';
import { NAMESPACE } from '../support/client.js';
import { BUILD, HELM, succeed } from '../support/processes.js';
import { assigned, service } from '../support/services.js';
import { ADDRESS, onePool, withCluster } from '../support/test-cluster.js';

let k;
withCluster(
  (cluster) => {
    k = cluster;
  },
  // Its own control plane, since a removed admission policy stays in force for a moment.
  () => [],
);
afterEach(async () => {
  await k.stopAll();
  await k.cli('uninstall --yes');
});

const CONFIG = pathOf('ConfigMap', NAMESPACE, 'portlease-config');
const RECORD = pathOf('ConfigMap', NAMESPACE, 'portlease-defaults');
const LEFT_OUT = { pools: [{ addresses: [ADDRESS] }] };

const k3sNode = (args = [], rest = {}) =>
  k.node('node', [ADDRESS], { annotations: { 'k3s.io/node-args': JSON.stringify(['server', ...args]) }, ...rest });
const turnOffServiceLb = () => k3sNode(['--disable=servicelb']);
const configText = async () => (await k.api.get(CONFIG)).data['config.yaml'];
const diagnosis = async (name) => (await k.cliJson('doctor')).find(({ check }) => check === name);

/** Whether the running replica takes a Service whose port is free, which under `conflicts` is ServiceLB's. */
const takesFreePort = async () => assigned(await k.create(service('free', [7777]), { dryRun: 'All' })) !== undefined;

async function expectDefaultClass(value) {
  expect((await diagnosis('config')).message).toContain(`defaultClass: ${value}`);
}

test.runIf(HELM).each([{ takeOver: false }, LEFT_OUT])(
  'the chart as Argo CD renders it, with the config %j, leaves Traefik to ServiceLB',
  async (config) => {
    await k3sNode();
    await k.namespace(NAMESPACE);
    const chart = [`${BUILD}/deploy/chart`, '--namespace', NAMESPACE, '--show-only', 'templates/config.yaml'];
    const rendered = await succeed([HELM, 'template', ...chart, '--set-json', `config=${JSON.stringify(config)}`], {
      env: k.env,
    });
    await k.apply(parseAllDocuments(rendered)[0].toJS());
    const applied = await k.api.get(CONFIG);
    await k.run(null, [], { env: await k.grantRbac() });
    expect(await takesFreePort()).toBe(false);
    await expectDefaultClass('conflicts');
    expect(await k.api.get(CONFIG)).toEqual(applied);
  },
);

test('what install prints with no cluster leaves the choice to the replicas', async () => {
  const { stdout } = await k.cli(`install --dry-run --kubeconfig ${k.plane.folder}/none`);
  const objects = parseAllDocuments(stdout).map((document) => document.toJS());
  await k3sNode();
  await k.run(objects.find(({ metadata }) => metadata.name === 'portlease-config').data['config.yaml']);
  expect(await takesFreePort()).toBe(false);
});

test.runIf(HELM)('the chart takes defaultClass: conflicts as a value', async () => {
  const rendered = await succeed([HELM, 'template', `${BUILD}/deploy/chart`, '--set', 'config.defaultClass=conflicts']);
  expect(rendered).toContain('defaultClass: conflicts');
});

test('the choice is made once: it outlasts a change of the cluster and uninstall --keep-ports, and doctor reports it', async () => {
  await k3sNode();
  await k.configure(LEFT_OUT);
  await expectDefaultClass('conflicts');
  expect(await k.api.get(RECORD)).toBeUndefined();
  await Promise.all([k.run(null), k.serve()]);
  expect(await takesFreePort()).toBe(false);

  await k.stopAll();
  await turnOffServiceLb();
  expect(await k.cli('uninstall --yes --keep-ports')).toMatchObject({ code: 0 });
  await k.run(null);
  expect(await takesFreePort()).toBe(false);
  expect(await diagnosis('rivals')).toMatchObject({ level: 'warning', remedy: 'set defaultClass: true' });

  await k.stopAll();
  await k.cli('uninstall --yes');
  expect(await k.api.get(RECORD)).toBeUndefined();
});

test('doctor reports a false that was chosen beside a load balancer that has gone, and not one that was written', async () => {
  await k.kubectl('create deployment metallb-controller --image=none');
  await k.configure(LEFT_OUT);
  await k.cli('repair');
  await k.kubectl('delete deployment metallb-controller');
  expect(await diagnosis('rivals')).toMatchObject({ level: 'warning', remedy: expect.stringContaining(': true') });
  await k.configure({ ...LEFT_OUT, defaultClass: false });
  expect(await diagnosis('rivals')).toMatchObject({ level: 'ok' });
});

test.each([
  ['a ledger', () => k.create(service('a'))],
  ['no Service', () => {}],
])('an installation from before the record, with %s, keeps true, and doctor reports that', async (_, use) => {
  await k.configure(LEFT_OUT);
  await use();
  await k.repair();
  await k.api.delete(RECORD);
  await k3sNode();
  await k.run(null);
  expect(await takesFreePort()).toBe(true);
  expect(await diagnosis('rivals')).toMatchObject({ level: 'warning', remedy: expect.stringContaining('conflicts') });
});

test.each([
  ['broken', 'pools: [{ rnage: 1 }]'],
  ['explicit', onePool({}, { defaultClass: 'conflicts' })],
])('a new installation whose first config was %s still gets the value that suits it', async (_, first) => {
  await k3sNode();
  await k.configure(first);
  await k.cli('repair');
  await k.run(LEFT_OUT);
  expect(await takesFreePort()).toBe(false);
});

test("a config that a person wrote with no pools is not opened on a node's ExternalIP", async () => {
  await k3sNode(['--disable=servicelb'], { external: ['198.51.100.1'] });
  await k.configure({});
  await k.create(service('a'));
  await k.cli('repair');
  await k.showsOn('a', [ADDRESS]);
});

test('a record that is damaged is made again', async () => {
  await k3sNode();
  await k.configure(LEFT_OUT);
  await k.repair();
  await k.api.replace(RECORD, { ...(await k.api.get(RECORD)), data: { 'defaults.v1.json': '{"defaultCl' } });
  await k.run(null);
  expect(await takesFreePort()).toBe(false);
});

test.runIf(HELM)(
  "with no config under Helm, Services show a node's ExternalIP, also after an edit by install",
  async () => {
    await k3sNode(['--disable=servicelb'], { external: ['198.51.100.1'] });
    await k.namespace(NAMESPACE);
    // No pod runs here, to report a node's ports or to answer the webhook.
    const chart = [`${BUILD}/deploy/chart`, '--namespace', NAMESPACE, '--set', 'node.enabled=false'];
    await succeed([HELM, 'install', 'portlease', ...chart], { env: k.env });
    await k.api.delete(WEBHOOK_PATH);
    await k.create(service('a'));
    await k.cli('repair');
    await k.showsOn('a', ['198.51.100.1']);
    const [pool] = parse((await k.cli('install --host-names')).stdout).config.pools;
    expect(pool).toMatchObject({ addresses: ['external-nodes'], hostNames: { domain: 'local' } });
  },
);

/** A Service runs on a k3s node, and then all in portlease's namespace is lost. */
async function loseNamespace(pool) {
  await k3sNode();
  await k.configure(onePool(pool, { defaultClass: 'conflicts' }));
  await k.create(service('a', [80], { loadBalancerClass: 'portlease.dev/lb' }));
  await k.cli('repair');
  await k.served('a');
  await k.api.call('DELETE', pathOf('ConfigMap', NAMESPACE));
}

test("after portlease's namespace was deleted, install offers the first config and says what it would change", async () => {
  await loseNamespace({ addresses: ['192.0.2.5'] });
  const declined = await k.cli('install --no-wait', 'no\n');
  expect(declined.stderr).toContain('defaultClass: conflicts');
  expect(declined.stderr).toMatch(/default\/a .*would be opened on the new address 192.0.2.10/);
  expect(declined.code).toBe(1);
  expect(await k.cli('install --dry-run')).toMatchObject({ code: 1, stdout: '' });
  expect(await k.api.get(CONFIG)).toBeUndefined();

  expect(await k.cli('install --no-wait', 'yes\n')).toMatchObject({ code: 0 });
  expect(await configText()).toContain('defaultClass: conflicts');
});

test('a replica that starts after that loss leaves Traefik to ServiceLB too', async () => {
  await loseNamespace({ addresses: ['nodes'] });
  await k.run(null);
  await expect.poll(() => k.api.get(RECORD)).toBeDefined();
  expect(await takesFreePort()).toBe(false);
});
