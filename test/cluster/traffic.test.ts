import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { assigned, ingress, pinned, service, shown } from '../support/services.js';
import { onePool, withCluster } from '../support/test-cluster.js';
import { backend, call, session } from '../support/traffic.js';

// On Linux all of 127/8 is loopback, so the pool gets an address of its own and backends listen on ClusterIPs.
const HOST = '127.77.0.1';
const onLinux = test.runIf(process.platform === 'linux');
const asRoot = test.runIf(process.platform === 'linux' && process.getuid() === 0);
const PROXY = onePool({ dataPlane: 'proxy', addresses: [HOST] });
const REAL = JSON.parse(readFileSync(new URL('../fixtures/real-services.json', import.meta.url), 'utf8')).map(
  (entry) => entry.service,
);
const nameOf = ({ metadata }) => `${metadata.namespace}/${metadata.name}`;

let k;
withCluster((cluster) => {
  k = cluster;
});

async function withBackends(object) {
  const { spec, metadata } = object;
  for (const { port, protocol } of spec.ports)
    await backend(`${metadata.name}:${port}`, spec.clusterIP, port, protocol);
}

async function applyRealServices() {
  for (const { metadata } of REAL) await k.namespace(metadata.namespace);
  await k.apply(...REAL);
  for (const each of REAL) await k.served(nameOf(each));
  return Promise.all(REAL.map((each) => k.get(nameOf(each))));
}

test('real Services on one address get distinct ports, with their specs untouched', async () => {
  await k.run();
  const stored = await applyRealServices();
  const ports = stored.flatMap((each) => ingress(each)[0].ports.map(({ port, protocol }) => `${port}/${protocol}`));
  expect(new Set(ports).size).toBe(REAL.flatMap((each) => each.spec.ports).length);
  for (const [index, each] of stored.entries()) {
    expect(each.spec).toMatchObject(REAL[index].spec);
    expect(JSON.stringify(each.metadata.managedFields.filter(({ manager }) => manager === 'portlease'))).not.toContain(
      'f:spec',
    );
    expect(await k.forwarded(nameOf(each))).toEqual(shown(each));
  }
  const byName = Object.fromEntries(stored.map((each) => [each.metadata.name, assigned(each)]));
  expect(byName).toMatchObject({
    traefik: '80/TCP=80,443/TCP=443',
    'pihole-dns-tcp': '53/TCP=53',
    'pihole-dns-udp': '53/UDP=53',
  });
  expect(byName['forgejo-ssh']).toMatch(/^22\/TCP=200\d\d$/);
});

asRoot('every port of the real Services answers through the proxy', async () => {
  await k.run(PROXY);
  await k.agent();
  for (const each of await applyRealServices()) {
    await withBackends(each);
    for (const [index, { port, protocol }] of ingress(each)[0].ports.entries()) {
      expect(await call(HOST, port, protocol)).toBe(`${each.metadata.name}:${each.spec.ports[index].port}`);
    }
  }
});

onLinux(
  "two Services that ask for one port both answer, and a change to one leaves the other's connections alone",
  async () => {
    await k.run(PROXY);
    await k.agent();
    for (const name of ['a', 'b']) await withBackends(await k.create(service(name, [8080])));
    expect([await k.served('a'), await k.served('b')]).toEqual([[8080], [20000]]);
    expect([await call(HOST, 8080), await call(HOST, 20000)]).toEqual(['a:8080', 'b:8080']);

    const open = await session(HOST, 8080);
    await k.edit('b', { spec: { loadBalancerSourceRanges: ['127.0.0.9/32'] } });
    await expect.poll(() => call(HOST, 20000, 'TCP', '127.0.0.8')).toBe('closed');
    expect(await call(HOST, 20000, 'TCP', '127.0.0.9')).toBe('b:8080');
    await k.delete('b');
    await expect.poll(() => call(HOST, 20000, 'TCP', '127.0.0.9')).toBe('closed');
    expect(await open.say('still here')).toBe('still here');
  },
);

onLinux('a port that the host will not give is chosen again, with its neighbours, or reported if pinned', async () => {
  await k.run(PROXY);
  await k.agent();
  await backend('host', HOST, 8081);
  await withBackends(await k.create(service('a', [8080, 8081])));
  await k.shows('a', [20000, 20001]);
  await k.told('a', /PortMoved.*is in use on the host/);
  expect([await call(HOST, 20001), await call(HOST, 8080), await call(HOST, 8081)]).toEqual([
    'a:8081',
    'closed',
    'host',
  ]);

  await expect.poll(() => k.held()).toHaveLength(2);
  await k.create(service('b', [8081], pinned('8081')));
  await k.told('b', /ForwardingFailed: 8081\/TCP is in use on the host/);
  expect(ingress(await k.get('b'))).toEqual([]);
});

onLinux('a shown port that the host took meanwhile is reported and waited for, never moved', async () => {
  await k.run(PROXY);
  const agent = await k.agent();
  await withBackends(await k.create(service('a', [8080])));
  await k.shows('a', [8080]);
  await agent.stop();
  const squatter = await backend('host', HOST, 8080);
  await k.agent(['--sweep-seconds=1']);
  const ports = async () => ingress(await k.get('a'))[0].ports;
  await expect.poll(ports).toEqual([{ port: 8080, protocol: 'TCP', error: 'portlease.dev/PortUnavailable' }]);
  squatter.close();
  await expect.poll(ports).toEqual([{ port: 8080, protocol: 'TCP' }]);
  expect(await call(HOST, 8080)).toBe('a:8080');
});

onLinux('without its agent a pool shows no address, and a change of data plane withdraws the old one', async () => {
  await k.run(PROXY);
  await withBackends(await k.create(service('a', [8080])));
  await expect.poll(() => k.held()).toEqual(['8080/TCP bound default/a']);
  expect((await k.cli('explain a')).stdout).toContain('is "portlease agent --pool default" running?');
  await k.agent();
  await k.shows('a', [8080]);
  await k.configure(onePool({ addresses: [HOST] }));
  await expect.poll(async () => [await call(HOST, 8080), await k.forwarded('a')]).toEqual(['closed', [8080]]);
  await k.configure(PROXY);
  await expect.poll(async () => [await call(HOST, 8080), await k.forwarded('a')]).toEqual(['a:8080', []]);
});

onLinux('the proxy says that it carries no SCTP', async () => {
  await k.run(PROXY);
  await k.agent();
  await k.create(service('a', ['9999/SCTP']));
  await k.told('a', /ForwardingFailed: proxy can't carry SCTP/);
  expect(ingress(await k.get('a'))).toEqual([]);
});
