import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import PQueue from 'p-queue';
import { expect, test } from 'vitest';
import { freePorts } from '../../cli/dev/control-plane.js';
import { pathOf } from '../../shared/kube/paths.js';
import { BUILD, FRAMEWORK, frameworkIn } from '../support/processes.js';
import { numbers, review, service } from '../support/services.js';
import { ADDRESS, onePool, withCluster } from '../support/test-cluster.js';
import { interleaved, median, record, timed } from './method.js';
import { stopwatch } from './stopwatch.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

const plain = (name, options = {}) => service(name, [80], { allocateLoadBalancerNodePorts: false, ...options });

test('from create to address shown', async () => {
  const portlease = await k.run(onePool(), ['--leader-seconds=3600', '--sweep-seconds=3600']);
  const reference = k.start([process.execPath, join(import.meta.dirname, 'references/controller.cjs')]);
  await reference.says(/watching/);
  await k.create(service('holder'));

  const timeToShown = await stopwatch(k);
  let serial = 0;
  const run = async (other, loadBalancerClass, count = 30, quietMs = 40) => {
    // Each has the machine to itself.
    other.child.kill('SIGSTOP');
    const times = [];
    for (let index = 0; index < count; index++) {
      times.push(await timeToShown(plain(`s${serial++}`, { labels: { measured: 'yes' }, loadBalancerClass })));
      await sleep(quietMs);
    }
    other.child.kill('SIGCONT');
    await k.api.call('DELETE', pathOf('Service', 'default'), { query: { labelSelector: 'measured' } });
    await expect.poll(() => k.held()).toHaveLength(1);
    await sleep(500);
    return median(times);
  };
  await run(reference, undefined, 300, 0);
  await run(portlease, 'example.com/reference', 300, 0);
  const samples = await interleaved({
    ours: () => run(reference, undefined),
    theirs: () => run(portlease, 'example.com/reference'),
  });
  record('shown', samples.ours, samples.theirs);
});

test('a new Service behind a backlog of 1,000', async () => {
  const portlease = await k.run(onePool(), ['--leader-seconds=3600', '--sweep-seconds=3600']);
  await k.create(service('holder'));
  const timeToShown = await stopwatch(k);
  let serial = 0;
  const medianOf = async (count) => {
    const times = [];
    for (const _ of numbers(0, count)) {
      times.push(await timeToShown(plain(`s${serial++}`, { labels: { measured: 'yes' } })));
      await sleep(40);
    }
    return median(times);
  };
  await medianOf(100);

  const old = numbers(0, 1000).map((index) => plain(`old-${index}`, { labels: { replica: 'none' } }));
  const query = { labelSelector: 'replica' };
  const backlogs = {
    adopt: () => new PQueue({ concurrency: 16 }).addAll(old.map((each) => () => k.create(each))),
    readdress: () => k.configure(onePool({ addresses: [ADDRESS, '192.0.2.11'] })),
    release: () => k.api.call('DELETE', pathOf('Service', 'default'), { query, timeoutMs: 120_000 }),
  };
  const done = () =>
    portlease.stderr.concat(portlease.stdout).match(/old-.*(status changed|port released)/g)?.length ?? 0;
  const samples = [];
  for (const [kind, pileUp] of Object.entries(backlogs)) {
    const quiet = await medianOf(15);
    const before = done();
    portlease.child.kill('SIGSTOP');
    await pileUp();
    portlease.child.kill('SIGCONT');
    await expect.poll(done).toBeGreaterThan(before);
    const behind = await medianOf(9);
    expect(done(), 'the backlog must outlast the measurement').toBeLessThan(before + 1000);
    await expect.poll(done, { timeout: 300_000, interval: 1000 }).toBe(before + 1000);
    await sleep(2000);
    samples.push({ kind, quiet, behind });
  }
  console.log(samples);
  const [worst] = samples.sort((a, b) => b.behind / b.quiet - a.behind / a.quiet);
  record('backlog', [worst.behind], [worst.quiet]);
});

test('a cold start', async () => {
  await k.configure(onePool());
  let serial = 0;
  const coldStart = async (source) => {
    const [port] = await freePorts(1);
    // A function registers with the copy of the framework that is beside it.
    const framework = source === BUILD ? frameworkIn(BUILD) : FRAMEWORK;
    let running;
    let answer;
    const elapsed = await timed(async () => {
      running = k.start(
        [process.execPath, framework, '--target=assign-ports', `--source=${source}`, `--port=${port}`],
        { env: { NODE_ENV: 'test' } },
      );
      await once(running.child.stdout, 'data', { signal: AbortSignal.timeout(30_000) });
      answer = await (await fetch(`http://127.0.0.1:${port}`, review(service(`s${serial++}`)))).json();
    });
    await running.stop();
    if (source === BUILD) expect(answer.response.patch).toBeDefined();
    return elapsed;
  };
  const ofThree = async (source) => median([await coldStart(source), await coldStart(source), await coldStart(source)]);
  const samples = await interleaved({
    ours: () => ofThree(BUILD),
    empty: () => ofThree(join(import.meta.dirname, 'references/empty-function.cjs')),
  });
  record('cold-start', samples.ours, samples.empty);
});
