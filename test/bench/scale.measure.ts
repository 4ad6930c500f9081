import PQueue from 'p-queue';
import { expect, onTestFinished, test } from 'vitest';
import { asInPod } from '../support/processes.js';
import { service } from '../support/services.js';
import { onePool, TestCluster } from '../support/test-cluster.js';
import { interleaved, record, timed } from './method.js';

/** A cluster with this many served Services, and its one replica, started as a pod starts it. */
async function clusterOf(count) {
  const k = await TestCluster.start();
  onTestFinished(() => k.stop());
  await k.configure(onePool());

  const replica = await k.serve(['--sweep-seconds=3600', '--leader-seconds=3600'], {
    tls: [],
    ...asInPod(),
  });
  const queue = new PQueue({ concurrency: 4 });
  await queue.addAll(
    Array.from(
      { length: count },
      (_, index) => () => k.create(service(`service-${index}`, [80], { allocateLoadBalancerNodePorts: false })),
    ),
  );
  await expect.poll(() => k.held(), { timeout: 1_800_000, interval: 2000 }).toHaveLength(count);
  const sweep = async () => (await fetch(`${replica.url}/sweep`, { method: 'POST' })).json();
  await expect.poll(sweep, { timeout: 600_000 }).toEqual({ repairs: 0, pending: 0 });
  return { measure: async () => ({ ms: await timed(sweep), megabytes: replica.peakMegabytes() }) };
}

test('200 and 5,000 Services', async () => {
  const [small, large] = [await clusterOf(200), await clusterOf(5000)];
  const samples = await interleaved({ small: small.measure, large: large.measure });
  record('sweep', ...[samples.large, samples.small].map((each) => each.map(({ ms }) => ms)));
  // The peak since the replica started, so the last is the highest.
  record('memory-200', [samples.small.at(-1).megabytes]);
  record('memory-5000', [samples.large.at(-1).megabytes]);
});
