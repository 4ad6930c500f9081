import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { keyOf } from '../../shared/kube/service.js';
import { NAMESPACE } from '../support/client.js';
import { ingress, knativeEvent, portsOf, service, shown } from '../support/services.js';
import { ADDRESS, onePool, withCluster } from '../support/test-cluster.js';
import { backend, call } from '../support/traffic.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

const CONFIG = pathOf('ConfigMap', NAMESPACE, 'portlease-config');
const RANGES = { spec: { loadBalancerSourceRanges: ['192.0.2.0/24'] } };

test('a tenant who wipes managedFields still cannot add a reserved or a held port under a VIP', async () => {
  await k.run(onePool({ dataPlane: 'status-only' }));
  await k.create(service('web', [443]));
  await k.create(service('tenant', [8080, 8081]));
  await k.shows('tenant', [8080, 8081]);
  await k.edit('tenant', { metadata: { managedFields: [{}] }, spec: { ports: portsOf([8080]) } });
  await expect(k.edit('tenant', { spec: { ports: portsOf([8080, 22, 443]) } })).rejects.toThrow('22/TCP is reserved');
  await k.shows('tenant', [8080]);
});

test('a status that a backup tool restored stays ours when a port is added', async () => {
  const replica = await k.run();
  await k.create(service('a'));
  await k.served('a');
  await replica.stop('SIGTERM');
  const entries = ingress(await k.get('a'));
  await k.writeStatus('a', null, 'velero');
  await k.writeStatus('a', entries, 'velero');
  await k.run();
  await k.edit('a', { spec: { ports: portsOf([80, 443]) } });
  await k.shows('a', [80, 443]);
  expect(await k.forwarded('a')).toEqual([80, 443]);
});

test('when another controller keeps overwriting a status, portlease backs off and says so', async () => {
  await k.run(onePool({}, { takeOver: true }));
  await k.create(service('a'));
  await k.served('a');
  let overwrites = 0;
  for (const until = Date.now() + 2500; Date.now() < until; await sleep(10)) {
    if (shown(await k.get('a')).length === 0) continue;
    await k.writeStatus('a', [{ ip: ADDRESS }], 'microshift');
    overwrites++;
  }
  expect(overwrites).toBeLessThan(8);
  await k.told('a', /StatusContested: microshift keeps overwriting/);
  await k.shows('a', [80]);
});

test.each([
  ['emptied', () => k.configure('# nothing\r\n'), 'portlease-config is empty'],
  [
    'deleted with the ledger',
    () => k.api.call('DELETE', pathOf('ConfigMap', NAMESPACE)),
    'portlease-config is missing',
  ],
])('a config that is %s opens nothing on a new address, and the cause is reported', async (_, lose, message) => {
  await k.node('node', [ADDRESS]);
  const first = await k.run(onePool({ addresses: ['192.0.2.5'], reserved: [9100] }));
  await k.create(service('database', [5432]));
  await k.served('database');
  // A running replica would rebuild the ledger before it missed the config.
  await first.stop('SIGTERM');
  await lose();
  const replica = await k.run(null);
  await replica.says(new RegExp(`${message}, and the defaults would change how default/database is served`));
  expect((await k.create(service('exporter', [9100]))).warnings).toContain(message);
  expect(ingress(await k.companion('database'))).toEqual([{ ip: '192.0.2.5', ipMode: 'VIP' }]);
  expect(await k.companion('exporter')).toBeUndefined();
});

test('an empty config means the defaults when they change nothing', async () => {
  await k.node('node', [ADDRESS]);
  await k.run({});
  await k.create(service('a'));
  await k.served('a');
  await k.configure('');
  expect(await k.cli('repair')).toMatchObject({ code: 0 });
  expect((await k.api.get(CONFIG)).data['config.yaml']).toBe('');
});

describe.each([
  ['the config has a typo', (pool) => onePool({ ...pool, rnage: 1 })],
  ['its pool is renamed', (pool) => onePool({ ...pool, name: 'renamed' })],
])('while %s', (_, spoilt) => {
  async function spoil(pool, ...services) {
    const replica = await k.run(onePool(pool));
    for (const each of services) await k.create(each);
    await expect
      .poll(async () => (await k.held()).filter((lease) => lease.includes('bound')).length)
      .toBe(services.flatMap(({ spec }) => spec.ports).length);
    return async () => {
      await k.configure(spoilt(pool));
      await expect.poll(async () => `${replica.stderr} ${await k.events('a')}`).toMatch(/left the config|rnage/);
    };
  }

  test('a change of type, narrower source ranges and a removed port take effect, and a new port does not', async () => {
    const breakConfig = await spoil({}, service('a'), service('b', [80, 443]));
    await k.served('b');
    await breakConfig();
    await k.edit('a', { spec: { type: 'ClusterIP' } });
    await k.edit('b', { spec: { ...RANGES.spec, ports: portsOf([80, 8443]) } });
    await expect
      .poll(async () => [await k.companion('a'), (await k.companion('b')).spec])
      .toMatchObject([undefined, RANGES.spec]);
    await k.shows('b', [20000]);
    expect(await k.forwarded('b')).toEqual([20000]);
  });

  test("narrower source ranges reach svclb's pods", async () => {
    const breakConfig = await spoil({ dataPlane: 'svclb', image: 'mine:1' }, service('a'));
    await k.told('a', /ForwardingPending/);
    await breakConfig();
    await k.edit('a', RANGES);
    await expect
      .poll(async () => (await k.api.list(pathOf('DaemonSet', NAMESPACE)))[0].spec.template.spec.containers)
      .toMatchObject([
        { image: 'mine:1', env: expect.arrayContaining([{ name: 'SRC_RANGES', value: '192.0.2.0/24' }]) },
      ]);
  });

  test.runIf(process.platform === 'linux')('narrower source ranges reach the agent', async () => {
    const host = '127.77.1.1';
    const breakConfig = await spoil({ dataPlane: 'proxy', addresses: [host] }, service('a', [8080]));
    await k.agent();
    await backend('a', (await k.get('a')).spec.clusterIP, 8080);
    await k.served('a');
    await breakConfig();
    await k.edit('a', { spec: { loadBalancerSourceRanges: ['127.0.0.9/32'] } });
    await expect.poll(() => call(host, 8080, 'TCP', '127.0.0.8')).toBe('closed');
    expect(await call(host, 8080, 'TCP', '127.0.0.9')).toBe('a');
  });
});

test('a companion that may not be updated keeps running, unless it must close something, and no other Service suffers', async () => {
  const relay = await k.relay();
  await k.configure(onePool());
  const { url } = await k.serve(['--no-watch'], { tls: [], env: relay.env });
  const send = async (verb, name) => (await fetch(`${url}/status-sync`, knativeEvent(verb, name))).status;
  for (const name of ['a', 'other']) await k.create(service(name)).then(() => send('add', name));
  relay.intercept = ({ method, url }) =>
    /^P/.test(method) && /services(\/portlease-a-[^/]+)?$/.test(url) ? { status: 403 } : undefined;

  await k.edit('a', { spec: { ports: portsOf([80, 443]) } });
  await k.delete('other');
  expect([await send('update', 'a'), await send('delete', 'other')]).toEqual([200, 200]);
  await k.told('a', /ForwardingFailed: its companion Service was refused/);
  expect([shown(await k.get('a')), await k.forwarded('a')]).toEqual([[80], [80]]);

  await k.edit('a', RANGES);
  await send('update', 'a');
  expect([shown(await k.get('a')), await k.forwarded('a')]).toEqual([[], []]);
});

test('the Services of a namespace that is being deleted are released with no warning, and no companion is made again', async () => {
  const relay = await k.relay();
  const namespace = `doomed-${Date.now()}`;
  await k.namespace(namespace);
  const replica = await k.run(onePool(), [], { env: relay.env });
  await k.create(service('a', [80], { namespace }));
  await k.served(`${namespace}/a`);
  await k.api.delete(pathOf('Namespace', undefined, namespace));
  relay.calls.length = 0;
  // No namespace controller runs here, so this deletes its objects in the worst order.
  await k.delete(keyOf(await k.companion(`${namespace}/a`)));
  await expect.poll(() => relay.calls.some(({ url }) => url.endsWith(`/namespaces/${namespace}`))).toBe(true);
  await k.delete(`${namespace}/a`);
  await expect.poll(() => k.held()).toEqual([]);
  expect(relay.writes().filter((write) => write.startsWith('POST'))).toEqual([]);
  expect(replica.stderr).not.toMatch(/"level":"(warn|error)"/);
});

test("control and formatting characters in a user's text reach no terminal, log or Event", async () => {
  const replica = await k.run();
  const text = '1\u009b31m\u202e\u2028';
  const { warnings } = await k.create(service('a', [80], { loadBalancerIP: text }));
  await k.told('a', /NotHonoured/);
  const outputs = await Promise.all(['explain a', 'explain a -o json', `explain ${text}`].map((args) => k.cli(args)));
  for (const output of [
    warnings,
    replica.stderr,
    `${await k.events('a')}`,
    ...outputs.map(({ stdout, stderr }) => stdout + stderr),
  ]) {
    expect(output).toContain('u202e');
    expect(output).not.toMatch(/[\u009b\u202e\u2028]/);
  }
});
