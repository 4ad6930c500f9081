import PQueue from 'p-queue';
import { expect, test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { CAN_CAP_MEMORY, underMemoryCap } from '../support/memory-cap.js';
import { asInPod } from '../support/processes.js';
import { numbers, service, shown } from '../support/services.js';
import { onePool, withCluster } from '../support/test-cluster.js';

let k;
withCluster(
  (cluster) => {
    k = cluster;
  },
  // Its own control plane, since this leaves etcd large.
  () => [],
);

const inParallel = (count, make) =>
  new PQueue({ concurrency: 4 }).addAll(numbers(0, count).map((index) => () => make(index)));
const manyLabels = (index) =>
  Object.fromEntries(numbers(0, 4000).map((each) => [`label-${index}-${each}`.padEnd(60, 'x'), 'v'.repeat(60)]));

// Each stores over 100 MB.
const LOADS = {
  'ClusterIP Services with many ports and externalIPs': () =>
    inParallel(330, (index) => {
      const externalIPs = numbers(1, 16).map((last) => `198.51.100.${last}`);
      return k.create(service(`s${index}`, numbers(1000, 2000), { namespace: 'red', type: 'ClusterIP', externalIPs }));
    }),
  "another load balancer's Services with large annotations": () =>
    inParallel(420, (index) => {
      const annotations = { [`portlease.dev/${['pin', 'other'][index % 2]}`]: `${index}`.padEnd(250_000, 'x') };
      return k.create(
        service(`s${index}`, [80], { namespace: 'red', annotations, loadBalancerClass: 'example.org/other' }),
      );
    }),
  'pods with host ports and many labels': async () => {
    await k.defaultServiceAccount('red');
    await inParallel(130, (index) => {
      const containers = [
        {
          name: 'c',
          image: 'none',
          ports: numbers(30, 300).map((port) => ({ containerPort: port + 1000, hostPort: port + 1000 })),
        },
      ];
      return k.api.create(pathOf('Pod', 'red'), {
        metadata: { name: `p${index}`, labels: manyLabels(index) },
        spec: { nodeName: 'node', containers },
      });
    });
  },
  'nodes with many labels': () =>
    inParallel(130, (index) =>
      k.api.create(pathOf('Node'), { metadata: { name: `n${index}`, labels: manyLabels(index) } }),
    ),
};

test.runIf(CAN_CAP_MEMORY).each(Object.keys(LOADS))(
  'under a cap of 256 MB, a replica outlives 100 MB of %s, and starts beside them',
  async (load) => {
    await k.namespace('red');
    await k.configure(onePool());
    const options = {
      prefix: underMemoryCap(256),
      ...asInPod(),
    };
    const running = await k.serve(['--leader-seconds=15'], options);
    await LOADS[load]();
    await k.create(service('during'));
    await k.served('during');
    const peaks = [running.peakMegabytes()];
    await running.stop('SIGTERM');

    await k.create(service('before'));
    const fresh = await k.serve(['--leader-seconds=15'], options);
    await expect.poll(async () => shown(await k.get('before')), { timeout: 120_000, interval: 500 }).toEqual([20000]);
    peaks.push(fresh.peakMegabytes());
    console.log(load, peaks);
    expect(Math.max(...peaks)).toBeLessThan(256);
  },
);
