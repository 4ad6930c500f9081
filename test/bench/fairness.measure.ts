import { setTimeout as sleep } from 'node:timers/promises';
import PQueue from 'p-queue';
import { expect, test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { numbers, pinned, preferring, service, shown } from '../support/services.js';
import { onePool, withCluster } from '../support/test-cluster.js';
import { cpuMsWhenQuiet, interleaved, median, record, timed } from './method.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

const plain = (name, ports, options = {}) => service(name, ports, { allocateLoadBalancerNodePorts: false, ...options });
let serial = 0;

/** The median time from a create in `blue` until its address is shown, and that of one plain write beside it. */
async function probe() {
  const [shownMs, writeMs] = [[], []];
  for (const _ of numbers(0, 9)) {
    const name = `b${serial++}`;
    shownMs.push(
      await timed(async () => {
        const { metadata } = await k.create(plain(name, [80], { namespace: 'blue' }));
        const query = {
          watch: 'true',
          resourceVersion: metadata.resourceVersion,
          fieldSelector: `metadata.name=${name}`,
        };
        for await (const { object } of k.api.transport.stream(pathOf('Service', 'blue'), { query }))
          if (shown(object).length > 0) break;
      }),
    );
    await sleep(400);
    writeMs.push(await timed(() => k.create(service(`${name}-plain`, [80], { namespace: 'blue', type: 'ClusterIP' }))));
    await sleep(100);
  }
  return { shownMs: median(shownMs), writeMs: median(writeMs) };
}

test("one namespace's address while another floods portlease", async () => {
  await Promise.all(['red', 'blue'].map((name) => k.namespace(name)));
  await k.configure(onePool());
  const replica = await k.serve(['--metrics-port=0', '--leader-seconds=15']);
  await k.register([replica]);
  const health = `http://127.0.0.1:${(await replica.says(/"metricsPort":(\d+)/))[1]}/healthz`;
  for (const index of numbers(0, 16)) await k.create(plain(`r${index}`, [5000 + 2 * index], { namespace: 'red' }));
  const ranges = numbers(0, 1000).map((index) => `${1000 + 2 * index}-${1001 + 2 * index}`);
  const big = plain('big', numbers(1000, 2000), { namespace: 'red', ...preferring(ranges.join()) });
  const edit = (index, turn) =>
    k.edit(`red/r${index}`, { metadata: pinned(`${5000 + 2 * index}=${6000 + 20 * index + (turn % 20)}`) });
  const healthMs = [];

  const during = (loops, request) => async () => {
    let isOver = false;
    const loop = async (step) => {
      for (let turn = 0; !isOver; turn++) await step(turn);
    };
    const running = [
      ...numbers(0, loops).map((index) => loop((turn) => request(index, turn).catch(() => {}))),
      loop(async () => sleep(100, healthMs.push(await timed(async () => (await fetch(health)).text())))),
    ];
    await sleep(2000);
    const figures = await probe();
    isOver = true;
    await Promise.all(running);
    await sleep(2000);
    return figures;
  };
  const samples = await interleaved({
    idle: probe,
    edits: during(16, edit),
    'dry-runs': during(8, () => k.create(big, { dryRun: 'All' })),
  });
  for (const flood of ['edits', 'dry-runs']) {
    for (const [id, figure] of [
      [`flood-${flood}`, 'shownMs'],
      [`flood-${flood}-api`, 'writeMs'],
    ])
      record(id, ...[flood, 'idle'].map((name) => samples[name].map((sample) => sample[figure])));
  }
  record('flood-health', [Math.max(...healthMs)]);
});

test('the CPU time of 2,000 waiting Services beside that of 200', async () => {
  const cpuSeconds = async (count) => {
    await k.reset();
    const replica = await k.run(onePool(), ['--leader-seconds=15']);
    await k.create(plain('holder', [80]));
    await k.served('holder');
    const before = await cpuMsWhenQuiet(replica);
    await new PQueue({ concurrency: 8 }).addAll(
      numbers(0, count).map((index) => () => k.create(plain(`w${index}`, [80], preferring('80')))),
    );
    const used = ((await cpuMsWhenQuiet(replica)) - before) / 1000;
    expect((await k.api.list(pathOf('Service'))).filter((each) => shown(each).length > 0)).toHaveLength(count + 1);
    return used;
  };
  const few = await cpuSeconds(200);
  record('waiting', [await cpuSeconds(2000)], [few]);
});
