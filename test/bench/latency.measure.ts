import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { freePorts } from '../../cli/dev/control-plane.js';
import { pathOf } from '../../shared/kube/paths.js';
import { watch } from '../../shared/kube/watch.js';
import { FRAMEWORK, ROOT } from '../support/processes.js';
import { ingress, review, service } from '../support/services.js';
import { onePool, withCluster } from '../support/test-cluster.js';
import { interleaved, median, record, timed } from './method.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

test('from create to address shown', async () => {
  const portlease = await k.run(onePool(), ['--leader-seconds=3600', '--sweep-seconds=3600']);
  const reference = k.start([process.execPath, join(import.meta.dirname, 'references/controller.cjs')]);
  await reference.says(/watching/);
  await k.create(service('holder'));

  const waiting = new Map();
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  const onEvent = (object) => ingress(object).length > 0 && waiting.get(object.metadata.name)?.();
  await new Promise(
    (onStart) => void watch(k.api, { path: pathOf('Service'), onEvent, onStart, onError: () => {} }, stop.signal),
  );

  let serial = 0;
  const run = async (other, loadBalancerClass, count = 30, quietMs = 40) => {
    // Each has the machine to itself.
    other.child.kill('SIGSTOP');
    const times = [];
    for (let index = 0; index < count; index++) {
      const name = `s${serial++}`;
      const shown = new Promise((resolve) => waiting.set(name, resolve));
      const object = service(name, [80], {
        labels: { measured: 'yes' },
        loadBalancerClass,
        allocateLoadBalancerNodePorts: false,
      });
      times.push(await timed(() => Promise.all([k.create(object), shown])));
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

test('a cold start', async () => {
  await k.configure(onePool());
  let serial = 0;
  const coldStart = async (source) => {
    const [port] = await freePorts(1);
    let running;
    let answer;
    const elapsed = await timed(async () => {
      running = k.start(
        [process.execPath, FRAMEWORK, '--target=assign-ports', `--source=${source}`, `--port=${port}`],
        { env: { NODE_ENV: 'test' } },
      );
      await new Promise((resolve) => running.child.stdout.once('data', resolve));
      answer = await (await fetch(`http://127.0.0.1:${port}`, review(service(`s${serial++}`)))).json();
    });
    await running.stop();
    if (source === ROOT) expect(answer.response.patch).toBeDefined();
    return elapsed;
  };
  const ofThree = async (source) => median([await coldStart(source), await coldStart(source), await coldStart(source)]);
  const samples = await interleaved({
    ours: () => ofThree(ROOT),
    empty: () => ofThree(join(import.meta.dirname, 'references/empty-function.cjs')),
  });
  record('cold-start', samples.ours, samples.empty);
});
