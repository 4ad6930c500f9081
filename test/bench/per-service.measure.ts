import PQueue from 'p-queue';
import { expect, onTestFinished, test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { MERGE } from '../support/client.js';
import { applyTraefikClass, traefikService } from '../support/ingress.js';
import { ingress, numbers, service } from '../support/services.js';
import { ADDRESS, onePool, TestCluster } from '../support/test-cluster.js';
import { cpuMsWhenQuiet, interleaved, ROUNDS, record } from './method.js';

/** How many Services are made, one after the other, in each round. */
const MEASURED = 20;

const KINDS = {
  named: {
    pool: { hostNames: { domain: 'example.org', namespaces: '*' } },
    // A namespace may have 256 names.
    options: (index) => ({ namespace: `apps-${index % 10}` }),
  },
  ranged: {
    options: (index) => ({
      namespace: 'apps-0',
      annotations: { 'portlease.dev/port-range': `${40000 + 10 * index}-${40009 + 10 * index}/UDP` },
    }),
  },
};

/** A cluster to which each round adds some Services, so that it has `count` after the last. */
async function clusterOf(count, { pool, options }) {
  const k = await TestCluster.start();
  onTestFinished(() => k.stop());
  await Promise.all([applyTraefikClass(k), ...numbers(0, 10).map((index) => k.namespace(`apps-${index}`))]);
  const relay = await k.relay();
  const replica = await k.run(onePool(pool), ['--sweep-seconds=3600', '--leader-seconds=3600'], { env: relay.env });
  await k.create(traefikService()).then(() => k.served('kube-system/traefik'));
  const keyOf = (index) => `${options(index).namespace}/s${index}`;
  const until = (check) => expect.poll(check, { timeout: 120_000, interval: 20 }).toBeTruthy();
  const add = async (index) => {
    const { metadata } = await k.create(
      service(`s${index}`, [80], { allocateLoadBalancerNodePorts: false, ...options(index) }),
    );
    await until(async () => ingress(await k.get(keyOf(index)))[0]);
    if (!pool) return;
    // As the ingress controller does when it has taken the route.
    const body = { status: { loadBalancer: { ingress: [{ ip: ADDRESS }] } } };
    await until(() =>
      k.api.call('PATCH', `${pathOf('Ingress', metadata.namespace, `s${index}-outside`)}/status`, {
        body,
        contentType: MERGE,
      }),
    );
    await until(async () => ingress(await k.get(keyOf(index)))[0].hostname);
  };
  let made = count - MEASURED * (ROUNDS + 1);
  await new PQueue({ concurrency: 12 }).addAll(numbers(0, made).map((index) => () => add(index)));

  return async () => {
    const before = await cpuMsWhenQuiet(replica);
    relay.calls.length = 0;
    for (const index of numbers(made, MEASURED)) await add(index);
    made += MEASURED;
    const cpuMs = (await cpuMsWhenQuiet(replica)) - before;
    const calls = relay.calls.filter(({ watch }) => !watch).length;
    return { cpuMs: cpuMs / MEASURED, calls: calls / MEASURED };
  };
}

test.each(Object.keys(KINDS))('what one more %s Service costs, among 2,000 and among 200', async (kind) => {
  const { small, large } = await interleaved({
    small: await clusterOf(200, KINDS[kind]),
    large: await clusterOf(2000, KINDS[kind]),
  });
  for (const [id, field] of [
    ['cpu', 'cpuMs'],
    ['calls', 'calls'],
  ])
    record(`${kind}-${id}`, ...[large, small].map((samples) => samples.map((sample) => sample[field])));
});
