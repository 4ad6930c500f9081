import { once } from 'node:events';
import { createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import PQueue from 'p-queue';
import { expect, onTestFinished, test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { BUILD, PORTLEASE, ROOT, succeed } from '../support/processes.js';
import { ingress, numbers, service } from '../support/services.js';
import { onePool, TestCluster } from '../support/test-cluster.js';
import { cpuMsWhenQuiet, interleaved, median, record, timed } from './method.js';

const plain = (name, ports = [80]) => service(name, ports, { allocateLoadBalancerNodePorts: false });

/** `count` Services in one namespace, each with an endpoint. A program on loopback answers for the one named `app`. */
async function clusterOf(count, args = []) {
  const k = await TestCluster.start();
  onTestFinished(() => k.stop());
  const replica = await k.run(onePool({ addresses: ['127.0.0.1'] }), [
    '--sweep-seconds=3600',
    '--leader-seconds=15',
    ...args,
  ]);
  const app = createServer((socket) => socket.on('error', () => {}).end('hello')).listen(0, '127.0.0.1');
  await once(app, 'listening');
  onTestFinished(() => app.close());
  const objects = [plain('app', [app.address().port]), ...numbers(1, count - 1).map((index) => plain(`s${index}`))];
  const add = (object) => () =>
    Promise.all([k.create(object), k.endpoints(object.metadata.name, [{ addresses: ['10.42.0.5'] }])]);
  await new PQueue({ concurrency: 12 }).addAll(objects.map(add));
  await cpuMsWhenQuiet(replica);
  expect((await k.api.list(pathOf('Service'))).filter((each) => ingress(each).length > 0)).toHaveLength(2 * count);
  return Object.assign(k, { replica });
}

const medianOf = (count, work) => async () => {
  const times = [];
  for (const _ of numbers(0, count)) times.push(await timed(work));
  return median(times);
};

test('the commands, at 20 and at 2,000 Services', async () => {
  const clusters = { 20: await clusterOf(20), 2000: await clusterOf(2000) };
  const variants = Object.entries(clusters).flatMap(([count, k]) => {
    const portlease = (...args) => [process.execPath, PORTLEASE, ...args];
    const commands = {
      explain: portlease('explain', 's7'),
      plan: portlease('plan', '-f', k.file('new.json', JSON.stringify(plain('new')))),
      probe: portlease('probe', 'app'),
      list: portlease('list'),
      kubectl: [k.kubectlPath, 'get', 'svc', '-A'],
    };
    return Object.entries(commands).map(([name, command]) => [
      `${name}-${count}`,
      medianOf(3, () => succeed(command, { env: k.env })),
    ]);
  });
  const samples = await interleaved(Object.fromEntries(variants));
  for (const name of ['explain', 'plan', 'probe'])
    record(`${name}-one`, samples[`${name}-2000`], samples[`${name}-20`]);
  for (const count of [20, 2000]) record(`list-${count}`, samples[`list-${count}`], samples[`kubectl-${count}`]);
});

// The last release has no page.
test.runIf(BUILD === ROOT)('the page, with 200 Services', async () => {
  const { replica } = await clusterOf(200, ['--page-port=0']);
  const url = `http://127.0.0.1:${(await replica.says(/"pagePort":(\d+)/))[1]}`;
  const load = async (path) => {
    // Long enough for the last one to be thrown away, so that each is made anew.
    await sleep(600);
    return timed(async () => (await fetch(url + path)).text());
  };
  const { page, refusal } = await interleaved({ page: () => load('/'), refusal: () => load('/none') }, { rounds: 15 });
  record('page', page, refusal);
  record('page-slowest', [Math.max(...page)]);
});
