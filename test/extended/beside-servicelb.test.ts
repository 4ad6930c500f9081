import { beforeEach, describe, expect, test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { assigned, ingress, pinned, portsOf, service, shown } from '../support/services.js';
import { ADDRESS, withCluster } from '../support/test-cluster.js';

// No controller runs here, so each test writes what ServiceLB would. The node tests run it beside a stand-in.

let k;
withCluster(
  (cluster) => {
    k = cluster;
  },
  // The policies that a test applies would outlast the file on a shared control plane.
  () => [],
);

const PUBLIC = '192.0.2.11';
const key = (name, distribution = 'k3s') => `svccontroller.${distribution}.cattle.io/${name}`;
const PRIORITY = key('priorityclassname');
const config = (pool = {}) => ({ defaultClass: 'conflicts', pools: [{ addresses: ['nodes'], ...pool }] });
const annotationsOf = (object) => object.metadata.annotations ?? {};
const podPath = (name) => pathOf('Pod', 'kube-system', `svclb-${name}`);
const dropPod = (name) => k.api.call('DELETE', `${podPath(name)}?gracePeriodSeconds=0`);
const leases = (expected) => expect.poll(() => k.leases()).toEqual(expect.arrayContaining(expected));

async function startPod(name, { nodeName = 'node', distribution = 'k3s' } = {}) {
  const ports = (await k.get(name)).spec.ports.map(({ port, protocol }) => ({
    containerPort: port,
    hostPort: port,
    protocol,
  }));
  const labels = { [key('svcname', distribution)]: name, [key('svcnamespace', distribution)]: 'default' };
  await k.defaultServiceAccount('kube-system');
  await k.api.create(pathOf('Pod', 'kube-system'), {
    metadata: { name: `svclb-${name}`, labels },
    spec: { nodeName, containers: [{ name: 'lb', image: 'none', ports }] },
  });
}

/** Creates a Service that must be left to ServiceLB, and serves it as that would. */
async function viaServiceLb(object, { ip = ADDRESS, ...options } = {}) {
  const { name } = object.metadata;
  expect(annotationsOf(await k.create(object))).toEqual(object.metadata.annotations ?? {});
  await startPod(name, options);
  await k.writeStatus(name, [{ ip }], 'k3s');
}

/** Waits until portlease has acted on all that came before, by a Service that it must serve afterwards. */
async function caughtUp() {
  await k.create(service('later', [9999], { loadBalancerClass: 'portlease.dev/lb' }));
  await k.served('later');
  expect((await k.cli('repair')).code).toBe(0);
}

beforeEach(() => k.node('node', [ADDRESS]));

describe('a new Service', () => {
  test('is moved off a port that is reserved, kept for another, or used by a pod', async () => {
    await k.hostPortPod('web', 8080);
    await k.run(config({ keepFor: { 'kube-system/traefik': [80] } }));
    await k.recorded(/8080/);
    for (const [index, port] of [22, 80, 8080].entries()) {
      const created = await k.create(service(`app-${port}`, [port]));
      expect(annotationsOf(created)[PRIORITY]).toBe('served-by-portlease');
      await k.shows(`app-${port}`, [20000 + index]);
    }
    await viaServiceLb(service('free', [8096]));
    await leases(['8096/TCP foreign default/free']);
  });

  test('that asks for a port which the request before it asked for is moved at once', async () => {
    await k.run(config());
    const first = await k.create(service('first', [8096]));
    const second = await k.create(service('second', [8096]));
    expect(annotationsOf(first)).toEqual({});
    expect(assigned(second)).toBe('8096/TCP=20000');
  });

  test('is shown to move by plan, where two manifests ask for one port', async () => {
    await k.configure(config());
    const manifests = ['a', 'b'].map((name) => JSON.stringify(service(name, [8096]))).join('\n---\n');
    expect(await k.cliJson('plan -f -', manifests)).toMatchObject([
      { service: 'default/a', result: 'not ours' },
      { service: 'default/b', result: 'granted', ports: [{ outsidePort: 20000 }] },
    ]);
  });

  test("is portlease's if it is created with a pin, and gets a warning if the pin comes later", async () => {
    await k.run(config());
    await k.create(service('early', [8096], pinned('8096=9000')));
    await k.shows('early', [9000]);
    await viaServiceLb(service('late', [8097]));
    const { stderr } = await k.kubectl('annotate service late portlease.dev/pin=8097=9001');
    expect(stderr).toMatch(/ServiceLB serves this Service.*create it again/s);
    await caughtUp();
    expect(assigned(await k.get('late'))).toBeUndefined();
  });

  test("is ServiceLB's if no pool admits it", async () => {
    await k.run(config({ namespaces: ['games'] }));
    await viaServiceLb(service('traefik', [80]));
    await leases(['80/TCP foreign default/traefik']);
    expect(annotationsOf(await k.create(service('shop', [80])))).toEqual({});
  });
});

describe('a Service that comes back', () => {
  async function movedOffAFreePort() {
    const replica = await k.run(config());
    await viaServiceLb(service('first', [7000]));
    await k.create(service('game', [7000]));
    await k.shows('game', [20000]);
    await k.delete('first');
    await dropPod('first');
    await expect.poll(() => k.held()).toEqual(['20000/TCP bound default/game']);
    return replica;
  }

  test('has its moved port when it is created again', async () => {
    await movedOffAFreePort();
    await k.delete('game');
    await expect.poll(() => k.held()).toEqual([]);
    expect(assigned(await k.create(service('game', [7000])))).toBe('7000/TCP=20000');
  });

  test("has its port reserved anew, though no leader has yet ended its deleted namesake's lease", async () => {
    const replica = await k.run(config());
    await viaServiceLb(service('game', [7000]));
    await leases(['7000/TCP foreign default/game']);
    await replica.stop();
    await k.letAnotherLead();
    await k.run(config());

    await expect(k.create(service('game', [7000]))).rejects.toThrow(/already exists/);
    expect(await k.held()).toEqual(['7000/TCP foreign default/game']);
    await k.delete('game');
    expect(annotationsOf(await k.create(service('game', [7000])))).toEqual({});
    expect(await k.held()).toEqual(['7000/TCP reserved default/game']);
  });

  test.each(['replace', 'replace --force'])('has it after kubectl %s while portlease is down', async (verb) => {
    await (await movedOffAFreePort()).stop();
    expect((await k.kubectl(`${verb} -f -`, service('game', [7000]))).code).toBe(0);
    await startPod('game');
    await k.writeStatus('game', [{ ip: ADDRESS }], 'k3s');
    await k.serve();
    await k.shows('game', [20000]);
    await expect.poll(() => k.api.get(podPath('game')).then((pod) => pod?.metadata.deletionTimestamp)).toBeDefined();
  });

  test('has it after uninstall --keep-ports', async () => {
    await (await movedOffAFreePort()).stop();
    expect((await k.cli('uninstall --keep-ports --yes')).code).toBe(0);
    await k.writeStatus('game', [{ ip: ADDRESS }], 'k3s');
    await k.serve();
    await k.shows('game', [20000]);
  });

  test.each([8096, 53])('ends on port %i when an upgrade renames it', async (port) => {
    await k.run(config());
    const selector = { app: 'media' };
    await viaServiceLb(service('old', [port], { selector }));
    await leases([`${port}/TCP foreign default/old`]);
    await k.recorded(/svclb-old/);
    await k.create(service('new', [port], { selector }));
    await k.delete('old');
    await dropPod('old');
    await k.shows('new', [port]);
  });

  test("waits for ServiceLB's pod to go, when the old name is deleted first", async () => {
    await k.run(config());
    await viaServiceLb(service('old', [8096]));
    await k.recorded(/svclb-old/);
    await k.delete('old');
    await expect.poll(() => k.held()).toEqual([]);
    expect((await k.create(service('new', [8096]))).warnings).toMatch(/it waits/);
    await dropPod('old');
    await k.shows('new', [8096]);
  });
});

describe('a Service that ServiceLB serves', () => {
  async function gitBesideGrafana() {
    await viaServiceLb(service('git', [22, 8443]));
    const replica = await k.run(config());
    await k.create(service('grafana', [3000], { loadBalancerClass: 'portlease.dev/lb' }));
    await k.shows('grafana', [3000]);
    await leases(['22/TCP foreign default/git']);
    return replica;
  }

  test("can add a free port, and can't add one that is taken", async () => {
    await gitBesideGrafana();
    await expect(k.edit('git', { spec: { ports: portsOf([22, 8443, 3000]) } })).rejects.toThrow(
      /3000\/TCP is held by default\/grafana, and ServiceLB.*can't move a port/,
    );
    await k.edit('git', { spec: { ports: portsOf([22, 8443, 3001]) } });
    await leases(['3001/TCP foreign default/git']);
    expect(annotationsOf(await k.get('git'))).toEqual({});
  });

  test('keeps port 22 when it adds a taken port while portlease is down', async () => {
    await (await gitBesideGrafana()).stop();
    await k.edit('git', { spec: { ports: portsOf([22, 8443, 3000]) } });
    await k.serve();
    await k.told('git', /3000\/TCP is held by default\/grafana/);
    expect(annotationsOf(await k.get('git'))).toEqual({});
  });

  test('stays its own while its pod is replaced', async () => {
    await gitBesideGrafana();
    await dropPod('git');
    await k.writeStatus('git', null, 'k3s');
    await caughtUp();
    expect(annotationsOf(await k.get('git'))).toEqual({});
  });

  test('keeps its ports from others when its status has an address that the node has lost', async () => {
    await k.run(config());
    await viaServiceLb(service('traefik', [80]));
    await k.node('node', ['192.0.2.77']);
    await caughtUp();
    expect(await k.held()).toContain('80/TCP foreign default/traefik');
    await k.create(service('shop', [80]));
    await k.shows('shop', [20000]);
  });
});

describe("ServiceLB's node labels", () => {
  const inPool = (name) => ({ labels: { [key('lbpool')]: name } });
  const nodeIn = (name) => ({ labels: { [key('enablelb')]: 'true', ...inPool(name).labels } });

  test('let two Services have one port, each in its own lbpool', async () => {
    await k.node('node', [ADDRESS], nodeIn('lan'));
    await k.node('public', [PUBLIC], nodeIn('public'));
    await k.run(config());
    await viaServiceLb(service('outside', [443], inPool('public')), { nodeName: 'public', ip: PUBLIC });
    await leases(['443/TCP foreign default/outside']);
    await viaServiceLb(service('inside', [443], inPool('lan')));
    await k.recorded(/svclb-inside/);

    await k.create(service('third', [443], inPool('lan')));
    await k.shows('third', [20000]);
    expect(ingress(await k.companion('third')).map(({ ip }) => ip)).toEqual([ADDRESS]);
    await k.create(service('git', [22], inPool('lan')));
    await k.shows('git', [20001]);
    expect(annotationsOf(await k.get('inside'))).toEqual({});
  });

  test('close a node that enablelb leaves out, with an Event', async () => {
    await k.node('public', [PUBLIC]);
    await k.run(config());
    await k.create(service('db', [5432], { loadBalancerClass: 'portlease.dev/lb' }));
    await k.showsOn('db', [ADDRESS, PUBLIC]);
    await k.node('node', [ADDRESS], { labels: { [key('enablelb')]: 'true' } });
    await k.showsOn('db', [ADDRESS]);
    expect(ingress(await k.companion('db')).map(({ ip }) => ip)).toEqual([ADDRESS]);
    await k.told('db', /closed on public/);
  });
});

test("RKE2's ServiceLB gets the annotation under its own name, and its pods count", async () => {
  await k.node('node', [ADDRESS], { annotations: { 'rke2.io/node-args': '["server","--enable-servicelb"]' } });
  await k.create(service('traefik', [80]));
  await startPod('traefik', { distribution: 'rke2' });
  await k.run(config());
  await leases(['80/TCP foreign default/traefik']);
  const created = await k.create(service('shop', [80]));
  expect(annotationsOf(created)[key('priorityclassname', 'rke2')]).toBe('served-by-portlease');
});

test("with only its own rights, portlease takes a pending Service whole, and its owner's manifest still applies", async () => {
  await viaServiceLb(service('traefik', [80]));
  const shop = service('shop', [80], { annotations: { [PRIORITY]: 'high' } });
  const apply = () => k.kubectl('apply --server-side --field-manager=argocd -f -', shop);
  await apply();
  await k.run(config(), [], { env: await k.grantRbac() });
  await k.shows('shop', [20000]);
  await expect.poll(async () => (await apply()).stderr).not.toMatch(/conflict/);
  expect(annotationsOf(await k.get('shop'))[PRIORITY]).toBe('served-by-portlease.high');

  // On a second node the port was free, so a pod has started there.
  await startPod('shop', { nodeName: 'other' });
  await expect.poll(async () => (await k.api.get(podPath('shop')))?.metadata.deletionTimestamp).toBeDefined();
  expect((await k.api.get(podPath('traefik'))).metadata.deletionTimestamp).toBeUndefined();
  expect(shown(await k.get('shop'))).toEqual([20000]);
});
