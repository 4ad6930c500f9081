import { readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, describe, expect, test } from 'vitest';
import { freePorts } from '../../cli/dev/control-plane.js';
import { helperName } from '../../shared/annotations/helper-objects.js';
import { asInPod, PORTLEASE, ROOT } from '../support/processes.js';
import { gate } from '../support/relay.js';
import { assigned, numbers, pinned, post, review, service } from '../support/services.js';
import { onePool, withCluster } from '../support/test-cluster.js';
import { backend, call } from '../support/traffic.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

const POD_LIMIT_MB = Number(
  /limits: \{ memory: (\d+)Mi/.exec(readFileSync(`${ROOT}/deploy/chart/workloads/server.yaml`, 'utf8'))[1],
);
const NO_NODE_PORTS = { allocateLoadBalancerNodePorts: false };

/** A replica as a pod runs it. In a container, Node sizes its heap to about half of the memory limit. */
async function replicaInPod(args = [], { env, ...options } = {}) {
  const heap = { NODE_OPTIONS: `--max-old-space-size=${POD_LIMIT_MB / 2}` };
  const replica = await k.serve(args, {
    ...options,
    env: { ...heap, ...env },
    program: asInPod().program,
  });
  replicas.push(replica);
  return replica;
}
const replicas = [];
afterEach(() => {
  for (const replica of replicas.splice(0)) expect(replica.peakMegabytes()).toBeLessThan(POD_LIMIT_MB);
});

test('200 Services that ask for 80 at once, through three replicas, get 200 ports', async () => {
  await k.configure(onePool());
  await k.register(await Promise.all([k.serve(), k.serve(), k.serve()]));
  const names = Array.from({ length: 200 }, (_, index) => `s${index}`);
  const created = await Promise.all(
    names.map((name, index) => k.create(service(name, [80], { labels: { replica: `${index % 3}` } }))),
  );
  const promised = created.map((each) => Number(assigned(each)?.split('=')[1]));
  expect(promised.toSorted((a, b) => a - b)).toEqual([80, ...names.slice(1).map((_, index) => 20000 + index)]);
  for (const [index, name] of names.entries()) await k.shows(name, [promised[index]]);
});

test('with the range filled by five Services of 2,000 ports, the next is refused in time', async () => {
  await k.configure(onePool({ maxPortsPerNamespace: 20_000 }));
  await k.register([await replicaInPod()]);
  for (const index of [0, 1, 2, 3, 4]) {
    await k.create(service(`big-${index}`, numbers(20000 + 2000 * index, 2000), NO_NODE_PORTS));
    await k.served(`big-${index}`);
  }
  // A webhook that runs out of time admits the request, so a refusal shows that it did not.
  await expect(k.create(service('next', [20000]))).rejects.toThrow('has no free port in 20000-29999');
  await expect(k.create(service('next', numbers(20000, 2000, 2), NO_NODE_PORTS))).rejects.toThrow('has no free port');
});

test('failed creates reserve 2,000 ports at most, and other namespaces are served', async () => {
  await k.namespace('none-allowed');
  await k.quota('none-allowed', { 'services.loadbalancers': '0' });
  await k.configure(onePool());
  await k.register([await replicaInPod()]);
  for (const index of [0, 1, 2, 3, 4]) {
    const big = service(`big-${index}`, numbers(20000 + 2000 * index, 2000), {
      ...NO_NODE_PORTS,
      namespace: 'none-allowed',
    });
    await expect(k.create(big)).rejects.toThrow('exceeded quota');
  }
  expect(await k.held()).toHaveLength(2000);
  await expect(k.create(service('dns', [22], { namespace: 'none-allowed', ...pinned('22') }))).rejects.toThrow(
    'is reserved',
  );
  await k.create(service('a', [22]));
  await k.shows('a', [22000]);
});

test("past a namespace's reservations a Service is admitted with a warning, and served", async () => {
  await k.run();
  const invalid = service('invalid', numbers(3000, 2000), { ...NO_NODE_PORTS, sessionAffinity: 'Wrong' });
  await expect(k.create(invalid)).rejects.toThrow('sessionAffinity');
  expect((await k.create(service('a'))).warnings).toContain('a namespace may have 2000 ports reserved at once');
  await k.shows('a', [80]);
});

test.each([
  ['a name', { name: 'failed' }],
  ['generateName', { generateName: 'failed-' }],
])('the reservation of a failed create with %s gives way after five seconds', async (_, metadata) => {
  await k.run();
  const invalid = {
    ...service('x', [443], { sessionAffinity: 'Wrong' }),
    metadata: { ...metadata, namespace: 'default' },
  };
  await expect(k.create(invalid)).rejects.toThrow('sessionAffinity');
  expect(assigned(await k.create(service('early', [443]), { dryRun: 'All' }))).toBe('443/TCP=20000');
  await sleep(5000);
  expect(assigned(await k.create(service('a', [443])))).toBe('443/TCP=443');
});

test('an invalid create with a port in every block leaves no block behind', async () => {
  await k.run(onePool(), ['--no-watch']);
  const invalid = (count) => k.create(service('invalid', numbers(100, count, 256), { sessionAffinity: 'Wrong' }));
  await expect(invalid(256)).rejects.toThrow('sessionAffinity');
  expect(await k.blocks()).toEqual([]);

  await expect(invalid(10)).rejects.toThrow('sessionAffinity');
  for (const { metadata } of await k.blocks()) {
    await k.rewriteBlock(metadata.name.replace('portlease-ledger-', ''), (text) =>
      text.replace(/\S+Z/, '2020-01-01T00:00:00.000Z'),
    );
  }
  await k.cli('repair');
  expect(await k.blocks()).toEqual([]);
});

test("every Service of a burst is shown the port that it was told, though one replica's clock is 45 s ahead", async () => {
  await k.configure(onePool());
  const ahead = {
    NODE_OPTIONS: `--require ${k.file('ahead.cjs', 'const { now } = Date; Date.now = () => now() + 45_000;')}`,
  };
  await k.register([await k.serve(['--no-watch']), await k.serve(['--no-watch'], { env: ahead })]);
  const names = numbers(0, 40).map((index) => `s${index}`);
  const created = await Promise.all(
    names.map((name, index) => k.create(service(name, [80], { labels: { replica: `${index % 2}` } }))),
  );
  await k.serve();
  for (const [index, name] of names.entries()) await k.shows(name, [Number(assigned(created[index]).split('=')[1])]);
});

test("a read of one holder that hangs holds up only the requests for that holder's port", async () => {
  const relay = await k.relay();
  await k.run(onePool(), ['--no-watch'], { env: relay.env });
  await k.create(service('holder'));
  await k.cli('repair');
  await k.create(service('warm-up', [81]));
  const stalled = relay.stall(({ url }) => url.endsWith('/services/holder'));
  const waiting = k.create(service('same-port'));
  await expect.poll(stalled.reached).toBe(true);
  expect(assigned(await k.create(service('other-port', [443])))).toBe('443/TCP=443');
  stalled.release();
  expect(assigned(await waiting)).toBe('80/TCP=20000');
});

test('a flood of events uses few sockets, is turned away past the limit, and holds up no admission', async () => {
  const relay = await k.relay();
  await k.configure(onePool());
  const { url } = await replicaInPod(['--no-watch'], { tls: [], env: relay.env });
  const batch = (count, first = 0) => {
    const refs = numbers(first, count).map((index) => ({
      resource: 'services',
      namespace: 'default',
      name: helperName(`default/s${index}`),
    }));
    const items = refs.map((objectRef) => ({ verb: 'delete', objectRef }));
    return fetch(`${url}/status-sync`, post(JSON.stringify({ kind: 'EventList', items })));
  };
  expect((await batch(3000)).status).toBe(200);
  expect(relay.calls.length).toBeLessThan(40);

  let held = 0;
  const { promise, release } = gate();
  relay.intercept = async (call) => void (call.url.includes('/services/portlease-') && ++held && (await promise));
  const replies = numbers(0, 30, 100).map((first) => batch(100, first));
  expect(await (await Promise.race(replies)).json()).toEqual({
    error: expect.stringContaining('limit of 1000 waiting reconciles'),
  });
  const { response } = await (await fetch(`${url}/assign-ports`, review(service('a')))).json();
  expect([atob(response.patch), held]).toEqual([expect.stringContaining('80/TCP=80'), 16]);
  release();
  await Promise.all(replies);
});

test('unfinished bodies are refused without the secret, share a budget, and end at a deadline', async () => {
  await k.configure(onePool());
  const replica = await replicaInPod(['--no-watch'], { tls: [], env: { PORTLEASE_WEBHOOK_SECRET: 'opensesame' } });
  const most = Buffer.alloc(7_000_000, ' ');
  const unfinished = (path) => {
    const socket = connect(replica.port, '127.0.0.1').on('error', () => {});
    socket.write(`POST ${path} HTTP/1.1\r\nHost: x\r\nContent-Length: ${most.length + 1}\r\n\r\n`);
    socket.write(most);
    let reply = '';
    socket.on('data', (chunk) => {
      reply += chunk;
    });
    return new Promise((resolve) => socket.on('close', () => resolve(reply.split(' ')[1])));
  };
  const [wrongSecret, events] = ['/assign-ports/wrong', '/status-sync'].map((path) =>
    Promise.all(numbers(0, 60).map(() => unfinished(path))),
  );
  await sleep(2000);
  const large = review(service('a', [80], { annotations: { padding: 'x'.repeat(200_000) } }));
  expect((await fetch(`${replica.url}/assign-ports/opensesame`, large)).status).toBe(200);
  expect(new Set(await wrongSecret)).toEqual(new Set(['403']));
  expect(new Set(await events)).toEqual(new Set(['503', '408']));
});

describe.runIf(process.platform === 'linux')('the agent', () => {
  const HOST = '127.77.2.1';
  const PROXY = onePool({ dataPlane: 'proxy', addresses: [HOST] });

  test('finds the next free port past thirty that the host uses', async () => {
    for (const port of [8080, ...numbers(20000, 30)]) await backend('host', HOST, port);
    await k.run(PROXY);
    await k.agent();
    await k.create(service('a', [8080]));
    await k.shows('a', [20030]);
  });

  test('stands by while another runs its pool, and takes over when that one dies', async () => {
    await k.run(PROXY);
    const relay = await k.relay();
    const first = await k.agent();
    const second = k.start([process.execPath, PORTLEASE, 'agent'], { env: relay.env });
    await second.says(/standing by/);
    await backend('a', (await k.create(service('a', [8080]))).spec.clusterIP, 8080);
    await k.shows('a', [8080]);
    expect(relay.calls.filter(({ url }) => url.includes('/services'))).toEqual([]);
    await first.stop();
    await expect.poll(() => call(HOST, 8080)).toBe('a');
  });

  test('drops the quietest UDP flows when it runs short of file descriptors, and its other ports answer', async () => {
    await k.run(PROXY);
    const [health] = await freePorts(1);
    const agent = k.start([
      'sh',
      '-c',
      'ulimit -n 1024; exec "$@"',
      'sh',
      process.execPath,
      PORTLEASE,
      'agent',
      `--port=${health}`,
    ]);
    await agent.says(/"forwarding"/);
    const { clusterIP } = (await k.create(service('a', [8080, '7777/UDP', '7779/UDP']))).spec;
    await Promise.all([
      backend('a', clusterIP, 8080),
      backend('a', clusterIP, 7777, 'UDP'),
      backend('a', clusterIP, 7779, 'UDP'),
      k.served('a'),
    ]);
    for (let sender = 0; sender < 1100; sender++) expect(await call(HOST, 7777, 'UDP')).toBe('a');
    expect([await call(HOST, 8080), await call(HOST, 7779, 'UDP')]).toEqual(['a', 'a']);
    expect((await fetch(`http://127.0.0.1:${health}/healthz`)).status).toBe(200);
  });
});
