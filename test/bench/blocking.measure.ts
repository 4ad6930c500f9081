import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { numbers, pinned, service } from '../support/services.js';
import { onePool, withCluster } from '../support/test-cluster.js';
import { cpuMsWhenQuiet, interleaved, record } from './method.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

const big = (name, ports, options = {}) => service(name, ports, { allocateLoadBalancerNodePorts: false, ...options });

/** Loaded into the replica. On SIGUSR2 it prints the longest stall of the event loop, and the CPU time, since the last. */
const MONITOR = `
  const delays = require('node:perf_hooks').monitorEventLoopDelay({ resolution: 5 });
  let cpu = process.cpuUsage();
  delays.enable();
  process.on('SIGUSR2', () => {
    const { user, system } = process.cpuUsage(cpu);
    console.log(JSON.stringify({ stallMs: delays.max / 1e6, cpuMs: (user + system) / 1000 }));
    delays.reset();
    cpu = process.cpuUsage();
  });`;

/** By load: the longest stall and the CPU time of a new replica. */
async function underLoads() {
  await k.reset();
  const replica = await k.run(onePool(), [], { env: { NODE_OPTIONS: `--require ${k.file('monitor.cjs', MONITOR)}` } });
  const measure = async (work) => {
    const report = async () => {
      replica.stdout = '';
      replica.child.kill('SIGUSR2');
      return JSON.parse((await replica.says(/^\{"stallMs.*/))[0]);
    };
    await report();
    await work();
    return report();
  };
  const refused = (object) =>
    measure(() => expect(k.create(object)).rejects.toThrow(/no .*free port|is held by|too many consecutive/));

  const loads = {};
  // Every port of each has to move, and no two are neighbours.
  await k.configure(onePool({ ownPorts: false, maxPortsPerNamespace: 20_000 }));
  await sleep(2100);
  for (const index of [0, 1, 2, 3, 4]) {
    loads[`fill ${index}`] = await measure(async () => {
      await k.create(big(`big-${index}`, numbers(2000, 2000, 2)));
      await k.served(`big-${index}`);
      await sleep(1000);
    });
  }
  // The work that is left from the fill is not the refusal's.
  await cpuMsWhenQuiet(replica);
  loads.refusal = await refused(service('one', [20000]));
  loads['2,000 refused'] = await refused(big('many', numbers(20000, 2000, 2)));
  loads['2,000 pinned'] = await refused(big('pins', numbers(20000, 2000), pinned(numbers(20000, 2000).join())));
  loads['mixed protocols'] = await refused(
    big(
      'mixed',
      numbers(3000, 2000).map((port) => `${port}/${port % 2 ? 'UDP' : 'TCP'}`),
    ),
  );
  loads.sweep = await measure(async () => {
    await k.configure(onePool({ ownPorts: false, maxPortsPerNamespace: 20_000, rememberFor: '23h' }));
    await sleep(4000);
  });
  loads.release = await measure(async () => {
    await k.delete('big-0');
    await expect.poll(async () => (await k.held()).length, { interval: 500 }).toBe(8000);
  });
  console.log(loads);
  return loads;
}

test('the longest stall of the event loop, at the documented limits', async () => {
  const { rounds } = await interleaved({ rounds: underLoads }, { warmsUp: false });
  record(
    'stall',
    rounds.map((loads) => Math.max(...Object.values(loads).map(({ stallMs }) => stallMs))),
  );
  record(
    'refusal-cpu',
    rounds.map(({ refusal }) => refusal.cpuMs),
  );
});
