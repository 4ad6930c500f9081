import { expect, test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { Portlease } from '../../shared/portlease.js';
import { createLog } from '../../shared/util/log.js';
import { NAMESPACE } from '../support/client.js';
import { PORTLEASE } from '../support/processes.js';
import { assigned, ingress, service, shown } from '../support/services.js';
import { ADDRESS, onePool, withCluster } from '../support/test-cluster.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

const portsShown = (...names) => Promise.all(names.map(async (name) => shown(await k.get(name))[0]));

/** Serves these on 80, 20000 and so on, then stops portlease. */
async function served(...names) {
  const replica = await k.run();
  for (const name of names) await k.create(service(name));
  for (const name of names) await k.served(name);
  await replica.stop('SIGTERM');
}

test('Services that were there first are adopted, those that show an address before the oldest', async () => {
  for (const name of ['oldest', 'older', 'showing'])
    await k.create(service(name, [80, 443].slice(name === 'showing' ? 1 : 0)));
  await k.writeStatus('showing', [{ ip: ADDRESS }], 'k3s');
  await k.configure(onePool({}, { takeOver: true }));
  const planned = await k.cliJson('plan');
  await k.serve();
  await k.shows('showing', [443]);
  await k.shows('oldest', [80, 20000]);
  await k.shows('older', [20001, 20002]);
  expect(planned.map(({ ports }) => ports.map(({ outsidePort }) => outsidePort))).toEqual([
    [443],
    [80, 20000],
    [20001, 20002],
  ]);
});

test("another load balancer's Services are left alone, and their ports on our address are taken until they go", async () => {
  await k.create(service('unclassed', [80]));
  await k.create(service('elsewhere', [8080]));
  const before = [
    await k.writeStatus('unclassed', [{ ip: ADDRESS }], 'k3s'),
    await k.writeStatus('elsewhere', [{ ip: '192.0.2.99' }], 'metallb'),
  ];
  await k.run();
  await k.create(service('classed', [443], { loadBalancerClass: 'example.com/lb' }));
  before.push(await k.writeStatus('classed', [{ ip: ADDRESS }], 'other'));
  await expect.poll(() => k.held()).toEqual(['80/TCP foreign default/unclassed', '443/TCP foreign default/classed']);

  await k.create(service('a', [80, 443, 8080]));
  await k.shows('a', [20000, 20001, 8080]);
  expect(await Promise.all(before.map(({ metadata }) => k.get(metadata.name)))).toEqual(before);
  await k.delete('unclassed');
  await k.writeStatus('classed', null, 'other');
  await expect.poll(async () => (await k.held()).join()).not.toContain('foreign');
});

test('a port that another load balancer shows is not given away while the reconcile of its Service is late', async () => {
  await k.configure(onePool());
  const { reconciler } = new Portlease(k.api, NAMESPACE, createLog('silent'));
  const createAndReconcile = async (name, ports) => {
    await k.create(service(name, ports));
    await reconciler.reconcile(`default/${name}`, { cause: 'it was created' });
  };
  // A block that is new would be filled from all Services.
  await createAndReconcile('first', [79]);
  await k.create(service('theirs', [80], { loadBalancerClass: 'example.com/lb' }));
  await k.writeStatus('theirs', [{ ip: ADDRESS }], 'other');
  await k.create(service('elsewhere', [81], { loadBalancerClass: 'example.com/lb' }));
  await k.writeStatus('elsewhere', [{ ip: '192.0.2.99' }], 'other');

  await createAndReconcile('a', [80]);
  await createAndReconcile('b', [81]);
  expect(await portsShown('a', 'b')).toEqual([20000, 81]);
  expect(await k.held()).toContain('80/TCP foreign default/theirs');
});

test('portlease gives way when another load balancer writes the status of one of its Services', async () => {
  await k.run();
  await k.create(service('a'));
  await k.served('a');
  await k.writeStatus('a', [{ ip: ADDRESS }], 'k3s');
  await expect.poll(() => k.held()).toEqual(['80/TCP foreign default/a']);
  expect([await k.companion('a'), ingress(await k.get('a'))]).toEqual([undefined, [{ ip: ADDRESS, ipMode: 'VIP' }]]);
});

test('what was deleted or retyped while portlease was down is withdrawn and freed by a sweep', async () => {
  await served('a', 'b', 'c');
  await k.delete('a');
  await k.edit('b', { spec: { type: 'ClusterIP' } });
  const dry = await k.cli('repair --dry-run');
  expect(dry).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/default\/a +release 80\/TCP, withdraw forwarding +dry run/),
  });
  expect(await k.held()).toHaveLength(3);
  expect((await k.cli('repair')).code).toBe(0);
  expect([await k.held(), await k.companion('a'), await k.companion('b')]).toEqual([
    ['20001/TCP bound default/c'],
    undefined,
    undefined,
  ]);
});

test('a restart while a new Service waits moves no port', async () => {
  await served('x', 'y');
  await k.create(service('a'));
  await k.serve();
  await k.served('a');
  expect(await portsShown('x', 'y', 'a')).toEqual([80, 20000, 20001]);
});

test('with the ledger deleted, the range narrowed and a new Service waiting, a restart moves no port', async () => {
  await served('z', 'y', 'x');
  await k.deleteLedger();
  await k.configure(onePool({ range: '20001-20002' }));
  await k.create(service('a'));
  await k.serve();
  await k.served('a');
  expect(await portsShown('z', 'y', 'x', 'a')).toEqual([80, 20000, 20001, 20002]);
});

test('a create that comes before any sweep does not take a port of a lost block, and status outranks an annotation', async () => {
  await served('a', 'b');
  await k.deleteLedger();
  await k.edit('a', { metadata: { annotations: { 'portlease.dev/assigned-ports': '80/TCP=20000' } } });
  await k.run(null, ['--no-watch']);
  expect(assigned(await k.create(service('c')))).toBe('80/TCP=20001');
  await k.cli('repair');
  expect([await portsShown('a', 'b'), assigned(await k.get('a'))]).toEqual([[80, 20000], '80/TCP=80']);
});

test.each([
  ['garbled', () => 'not a ledger'],
  ['cut short', (text) => text.split('\n').slice(0, 2).join('\n')],
])('a block that is %s is set aside and rebuilt', async (_, damage) => {
  await served('a', 'b', 'c');
  await k.rewriteBlock('default-19968', damage);
  expect((await k.cli('doctor')).stdout).toContain("portlease-ledger-default-19968 can't be used");
  await k.cli('repair');
  expect(await k.held()).toEqual(['80/TCP bound default/a', '20000/TCP bound default/b', '20001/TCP bound default/c']);
  expect(
    await k.api.list(pathOf('ConfigMap', NAMESPACE), { query: { labelSelector: 'portlease.dev/damaged-ledger' } }),
  ).toHaveLength(1);
});

test('a block of a later format is never written, and its Services keep their ports', async () => {
  await served('a', 'b');
  await k.rewriteBlock('default-19968', () => 'portlease-ledger v2\n');
  await k.run(null);
  expect((await k.create(service('c'))).warnings).toContain('has format v2');
  expect((await k.cli('repair')).code).toBe(1);
  expect((await k.blocks())[1].data.leases).toBe('portlease-ledger v2\n');
  expect([await portsShown('b'), await k.forwarded('b')]).toEqual([[20000], [20000]]);
});

test.each([
  ['with the ledger and the webhook', { ledger: true, webhook: true }],
  ['with no ledger', { webhook: true }],
  ['with portlease down', {}],
  ['with their status', { status: true }],
])('Services restored from a backup %s keep their ports', async (_, { ledger, webhook, status }) => {
  await served('a', 'b', 'c');
  const backup = await Promise.all(['c', 'b', 'a'].map((name) => k.get(name)));
  for (const { metadata } of backup)
    await Promise.all([k.delete(metadata.name), k.delete((await k.companion(metadata.name)).metadata.name)]);
  if (!ledger) await k.deleteLedger();
  if (webhook) await k.run(null, ['--no-watch']);
  for (const each of backup) {
    await k.create(service(each.metadata.name, [80], { annotations: each.metadata.annotations }));
    if (status) await k.writeStatus(each.metadata.name, ingress(each), 'velero-server');
  }
  await k.cli('repair');
  expect(await portsShown('a', 'b', 'c')).toEqual([80, 20000, 20001]);
  expect(await k.forwarded('c')).toEqual([20001]);
});

test('a sweep repairs a wrong status, a changed companion, an orphaned one, and expired leases', async () => {
  await served('a', 'b');
  await k.writeStatus('a', [{ ip: '192.0.2.99', ports: [{ port: 9, protocol: 'TCP' }] }], 'kubectl-patch');
  await k.edit((await k.companion('b')).metadata.name, { spec: { selector: { extra: 'x' }, ports: [{ port: 22 }] } });
  await k.create(service('orphan', [81], { loadBalancerClass: 'portlease.dev/companion' }));
  const line = (port, state, seconds) =>
    `${port}/TCP ${state} default/gone ${port} - ${new Date(Date.now() - seconds * 1000).toISOString()}\n`;
  const extra =
    line(90, 'reserved', 31) +
    line(91, 'reserved', 0) +
    line(92, 'remembered', 90_000) +
    line(93, 'remembered', 80_000) +
    line(94, 'releasing', 0);
  await k.rewriteBlock('default-00000', (text) => text.replace('end 1', `${extra}end 6`));

  expect((await k.cli('repair')).code).toBe(0);
  expect(ingress(await k.get('a'))).toEqual([{ ip: ADDRESS, ipMode: 'Proxy', ports: [{ port: 80, protocol: 'TCP' }] }]);
  expect([(await k.companion('b')).spec.selector, await k.forwarded('b'), await k.get('orphan')]).toEqual([
    { app: 'b' },
    [20000],
    undefined,
  ]);
  expect(
    (await k.leases()).filter((lease) => lease.includes('gone')).map((lease) => lease.split(' default')[0]),
  ).toEqual(['91/TCP reserved', '93/TCP remembered', '94/TCP remembered']);
});

test('a list that fails after its first page frees nothing', async () => {
  await served('a', 'b');
  const relay = await k.relay();
  relay.intercept = (call) => {
    if (call.url.includes('continue=')) return { status: 500 };
    call.url = call.url.replace(/(services\?.*limit=)500/, '$11');
  };
  const repair = k.start([process.execPath, PORTLEASE, 'repair'], { env: relay.env });
  expect(await repair.ended).toBe(1);
  expect(relay.calls.some(({ url }) => url.includes('continue='))).toBe(true);
  expect(relay.writes()).toEqual([]);
});

test('a shorter rememberFor forgets a port sooner', async () => {
  await k.run(onePool({ rememberFor: '1s', holdFor: 0 }), ['--sweep-seconds=1']);
  await k.create(service('a'));
  await k.served('a');
  await k.delete('a');
  await expect.poll(() => k.leases()).toEqual([]);
});
