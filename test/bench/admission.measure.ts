import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { formatBlock } from '../../shared/ledger/format.js';
import { Draft } from '../../shared/ledger/snapshot.js';
import { BlockStore } from '../../shared/ledger/store.js';
import { NAMESPACE } from '../support/client.js';
import { assigned, service } from '../support/services.js';
import { onePool, withCluster } from '../support/test-cluster.js';
import { interleaved, median, percentile, record, timed } from './method.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

const FIRST_REPLICA = { portlease: 0, nothing: 3, k3k: 6 };

let replicas;

/** Three replicas of each webhook, and one live Service that holds port 80. */
async function prepare() {
  await k.configure(onePool());
  await k.create(service('holder'));
  await k.cli('repair');
  // With another leader, the replicas watch as usual and do admission only, as the references do.
  await k.letAnotherLead();
  const reference = async (kind) => {
    const running = k.start([process.execPath, join(import.meta.dirname, 'references/webhook.cjs'), kind, ...k.tls]);
    return { port: Number((await running.says(/listening on (\d+)/))[1]) };
  };
  const three = (start) => Promise.all([start(), start(), start()]);
  replicas = await three(() => k.serve(['--leader-seconds=15']));
  const references = [...(await three(() => reference('nothing'))), ...(await three(() => reference('k3k')))];
  await k.register([...replicas, ...references], { timeoutSeconds: 30 });
}

/** The API server slows as Services pile up, so each run starts from the same state. */
async function reset(leasesHeld) {
  await k.api.call('DELETE', pathOf('Service', 'default'), { query: { labelSelector: 'replica' }, timeoutMs: 120_000 });
  // Blocks that the last run did not touch stay as they are, as they would in service.
  const stay = new Set();
  for (const { metadata, data } of await k.blocks()) {
    const path = pathOf('ConfigMap', NAMESPACE, metadata.name);
    if (/ default\/s\d/.test(data.leases)) {
      // Emptied first, or the replicas would take it for a lost block.
      await k.api.patch(path, { metadata }, { data: { leases: formatBlock([]) } });
      await k.api.delete(path);
    } else stay.add(metadata.name);
  }
  await k.api.delete(pathOf('ConfigMap', 'default', 'k3k'));
  await k.api.create(pathOf('ConfigMap', 'default'), {
    metadata: { name: 'k3k' },
    data: { range: '20000-29999', allocatedPorts: '' },
  });
  const draft = new Draft();
  for (let index = 0; index < leasesHeld; index++) {
    draft.apply([
      {
        put: {
          pool: 'default',
          port: 20000 + index,
          protocol: 'TCP',
          state: 'bound',
          holder: `held/service-${index}`,
          servicePort: 80,
          uid: crypto.randomUUID(),
          since: Date.now(),
        },
      },
    ]);
  }
  for (const block of draft.changed.filter(({ name }) => !stay.has(name)))
    await new BlockStore(k.api, NAMESPACE).write(block);
  await sleep(300);
}

async function creates(variant, { count, concurrency, called = 3, leasesHeld = 0 }) {
  await reset(leasesHeld);
  const latencies = [];
  const ports = [];
  let next = 0;
  const worker = async () => {
    while (next < count) {
      const labels = { replica: `${FIRST_REPLICA[variant] + (next % called)}` };
      const object = service(`s${next++}`, [80], { labels, allocateLoadBalancerNodePorts: false });
      latencies.push(
        await timed(async () =>
          ports.push(assigned(await k.api.create(pathOf('Service', 'default'), object, { timeoutMs: 60_000 }))),
        ),
      );
    }
  };
  // Their watches must not slow a reference down.
  if (variant !== 'portlease') for (const { child } of replicas) child.kill('SIGSTOP');
  const elapsed = await timed(() => Promise.all(Array.from({ length: concurrency }, worker)));
  for (const { child } of replicas) child.kill('SIGCONT');
  // A create that was let in with no port, or with another's, has failed.
  if (variant === 'portlease') expect(new Set(ports.filter(Boolean)).size).toBe(count);
  return { rate: (1000 * count) / elapsed, p50: median(latencies), p99: percentile(latencies, 0.99) };
}

async function compare(variants, load) {
  await prepare();
  // A replica in service has long since been compiled to machine code.
  for (const variant of ['portlease', 'nothing']) await creates(variant, { ...load, count: 768, concurrency: 64 });
  const samples = await interleaved(
    Object.fromEntries(variants.map((variant) => [variant, () => creates(variant, load)])),
  );
  return (figure, reference = 'nothing') =>
    ['portlease', reference].map((variant) => samples[variant].map((sample) => sample[figure]));
}

test('a burst', async () => {
  const figures = await compare(['portlease', 'nothing', 'k3k'], { count: 384, concurrency: 64 });
  record('burst', ...figures('rate'));
  record('burst-k3k', ...figures('rate', 'k3k'));
  record('burst-p99', ...figures('p99'));
});

test('16 at once', async () => {
  record('steady', ...(await compare(['portlease', 'nothing'], { count: 384, concurrency: 16 }))('rate'));
});

test('with 5,000 leases held', async () => {
  record(
    'held',
    ...(await compare(['portlease', 'nothing'], { count: 384, concurrency: 16, leasesHeld: 5000 }))('rate'),
  );
});

test('one create alone', async () => {
  record('alone', ...(await compare(['portlease', 'nothing'], { count: 100, concurrency: 1, called: 1 }))('p50'));
});
