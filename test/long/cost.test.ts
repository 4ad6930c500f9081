import { setTimeout as sleep } from 'node:timers/promises';
import PQueue from 'p-queue';
import { expect, test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { installDnsCrd } from '../support/dns-endpoints.js';
import { installTraefikClass, takeRoute, traefikService } from '../support/ingress.js';
import { assigned, numbers, service, shown } from '../support/services.js';
import { onePool, withCluster } from '../support/test-cluster.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

const plain = (name, ports = [80], options = {}) =>
  service(name, ports, { allocateLoadBalancerNodePorts: false, ...options });
const createAll = (services) => new PQueue({ concurrency: 16 }).addAll(services.map((each) => () => k.create(each)));

/** One replica that watches, and a function that gives the calls that it makes until it is quiet again. */
async function metered(config = onePool()) {
  const relay = await k.relay();
  await k.run(config, ['--sweep-seconds=3600', '--leader-seconds=60'], { env: relay.env });
  const calls = () => relay.calls.filter(({ url, watch }) => !watch && !url.includes('/leases'));
  const quiet = async (ms = 1000) => {
    for (let before = -1; before < calls().length; await sleep(ms)) before = calls().length;
  };
  return async (work, quietMs) => {
    await quiet();
    relay.calls.length = 0;
    await work();
    await quiet(quietMs);
    return Object.assign(
      calls().map(({ method, url }) => `${method} ${url}`),
      { bytes: calls().reduce((sum, { bytes = 0 }) => sum + bytes, 0) },
    );
  };
}

const expectAtMost = (calls, most) => expect(calls.length, calls.slice(0, 40).join('\n')).toBeLessThanOrEqual(most);

test('a lone create or delete takes at most 10 calls, and each create in a burst 6', async () => {
  const callsOf = await metered();
  await callsOf(() => createAll([plain('holder'), plain('first')]));
  expectAtMost(await callsOf(() => k.create(plain('lone')).then(() => k.served('lone'))), 10);
  expectAtMost(await callsOf(() => k.delete('lone')), 10);
  expect(await k.held()).toHaveLength(2);
  const burst = await callsOf(() => createAll(numbers(0, 200).map((index) => plain(`s${index}`))));
  expectAtMost(burst, 6 * 200);
  expect((await k.api.list(pathOf('Service'))).filter((each) => shown(each).length > 0)).toHaveLength(202);
});

test('a Service with a name takes at most 15 calls, and reads no more with 200 others', async () => {
  await Promise.all([installTraefikClass(k), installDnsCrd(k)]);
  const callsOf = await metered(onePool({ hostNames: { domain: 'example.org', namespaces: '*' } }));
  await callsOf(() => k.create(traefikService()).then(() => k.served('kube-system/traefik')));
  await callsOf(() => createAll(numbers(0, 200).map((index) => plain(`s${index}`))));
  const calls = await callsOf(async () => {
    await k.create(plain('lone'));
    await takeRoute(k, 'lone');
    await k.showsOn('lone', [undefined]);
  });
  expectAtMost(calls, 15);
  expect(calls.bytes).toBeLessThan(50_000);

  // To take its name back frees none, so it needs no sweep.
  // The deletion does need one, which a busy replica puts off for up to 10 s.
  await callsOf(() => k.delete('lone'), 11_000);
  const again = await callsOf(() => k.create(plain('lone')).then(() => takeRoute(k, 'lone')));
  expect(again.filter((call) => call.startsWith('GET /api/v1/services'))).toEqual([]);
});

test('with 300 Services waiting, a delete costs calls only for the one that it helps, and a sweep for none', async () => {
  const callsOf = await metered(onePool({ range: '20000-20001' }));
  await createAll([plain('a'), plain('b'), plain('c'), plain('unrelated', [81])]);
  await callsOf(() =>
    createAll(numbers(0, 300).map((index) => plain(`s${index}`, [80], { labels: { replica: 'none' } }))),
  );
  await k.told('s299', /no free port/);
  expectAtMost(await callsOf(() => k.delete('unrelated')), 12);
  const sweep = await callsOf(() => k.configure(onePool({ range: '20000-20001', rememberFor: '1h' })));
  expectAtMost(sweep, 30);
  expectAtMost(await callsOf(() => k.delete('b')), 60);
  expect(await k.held()).toHaveLength(3);
});

test('at 1,000 Services, a dry run and a port in the NodePort range each read at most 50 KB', async () => {
  const others = numbers(0, 1000).map((index) => plain(`s${index}`, [80], { loadBalancerClass: 'example.org/other' }));
  await createAll(others);
  await k.create(service('node-port', [{ port: 80, nodePort: 30080 }], { type: 'NodePort' }));
  const callsOf = await metered();
  // A new leader's second sweep follows its first after a pause, which is long with so many Services.
  await callsOf(() => k.create(plain('holder')), 11000);
  const dryRun = await callsOf(async () =>
    expect(assigned(await k.create(plain('dry'), { dryRun: 'All' }))).toBe('80/TCP=20000'),
  );
  const inRange = await callsOf(() => createAll([plain('free', [30081]), plain('taken', [30080])]));
  expect([await k.served('free'), await k.served('taken')]).toEqual([[30081], [20000]]);
  for (const calls of [dryRun, inRange]) {
    expect(calls.bytes, calls.join('\n')).toBeLessThanOrEqual(50_000);
    expect(calls.bytes).toBeGreaterThan(0);
  }
});
