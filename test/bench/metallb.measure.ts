// These rows run only where METALLB_CONTROLLER names MetalLB's controller.

import { setTimeout as sleep } from 'node:timers/promises';
import PQueue from 'p-queue';
import { expect, onTestFinished, test } from 'vitest';
import { freePorts } from '../../cli/dev/control-plane.js';
import { pathOf } from '../../shared/kube/paths.js';
import { crdOf } from '../support/ingress.js';
import { numbers, service } from '../support/services.js';
import { onePool, TestCluster } from '../support/test-cluster.js';
import { cpuMsWhenQuiet, interleaved, median, record, timed } from './method.js';
import { stopwatch } from './stopwatch.js';

const { METALLB_CONTROLLER } = process.env;
const [ALONE, BURST] = [50, 200];

/** The kinds that it watches. They have no schema, so the pool states each default. */
const KINDS = [
  'IPAddressPool',
  'L2Advertisement',
  'BGPAdvertisement',
  'BGPPeer',
  'BFDProfile',
  'Community',
  'ConfigurationState',
  'ServiceBGPStatus',
  'ServiceL2Status',
];

async function startMetalLb(k) {
  const crds = KINDS.map((kind) => crdOf('metallb.io', 'v1beta1', kind));
  for (const { spec } of crds) {
    const first = { ...spec.versions[0], subresources: { status: {} } };
    spec.versions = [first, { ...first, name: 'v1beta2', storage: false }];
  }
  await Promise.all([k.apply(...crds), k.namespace('metallb')]);
  await k.kubectlOk('wait --for=condition=Established crd --all');
  const spec = { addresses: ['10.200.0.0/16'], autoAssign: true };
  await k.apply({
    apiVersion: 'metallb.io/v1beta1',
    kind: 'IPAddressPool',
    metadata: { name: 'all', namespace: 'metallb' },
    spec,
  });
  // It looks up its own pod.
  await k.defaultServiceAccount('metallb');
  await k.kubectlOk('-n metallb run controller --image=none');
  const [port] = await freePorts(1);
  const flags = ['--namespace=metallb', '--pod-name=controller', '--webhook-mode=disabled', '--disable-cert-rotation'];
  return k.start([METALLB_CONTROLLER, ...flags, `--port=${port}`]);
}

/** A control plane of its own, with `held` Services served. Returns one round on it. */
async function roundsOf(start, held) {
  const k = await TestCluster.start();
  onTestFinished(() => k.stop());
  const program = await start(k);
  const timeToShown = await stopwatch(k);
  let serial = 0;
  const add = (measured) =>
    timeToShown(service(`s${serial++}`, [80], { labels: { measured }, allocateLoadBalancerNodePorts: false }));
  const addMany = (count, label) =>
    new PQueue({ concurrency: BURST }).addAll(numbers(0, count).map(() => () => add(label)));
  const died = program.ended.then(() => Promise.reject(new Error(`${program.stdout}${program.stderr}`.slice(-2000))));
  await Promise.race([addMany(held, 'held'), died]);

  return async () => {
    const before = await cpuMsWhenQuiet(program);
    const times = [];
    for (const _ of numbers(0, ALONE)) await sleep(40, times.push(await add('round')));
    const between = await cpuMsWhenQuiet(program);
    const burstMs = await timed(() => addMany(BURST, 'round'));
    const after = await cpuMsWhenQuiet(program);
    await k.api.call('DELETE', pathOf('Service', 'default'), {
      query: { labelSelector: 'measured=round' },
      timeoutMs: 120_000,
    });
    await expect
      .poll(async () => (await k.held()).length, { interval: 500, timeout: 120_000 })
      .toBeLessThanOrEqual(held);
    return {
      alone: median(times),
      burst: burstMs,
      'alone-cpu': (between - before) / ALONE,
      'burst-cpu': (after - between) / BURST,
    };
  };
}

test.runIf(METALLB_CONTROLLER).each([20, 2000])("beside MetalLB's controller, among %d Services", async (held) => {
  const { ours, theirs } = await interleaved({
    ours: await roundsOf((k) => k.run(onePool(), ['--sweep-seconds=3600', '--leader-seconds=15']), held),
    theirs: await roundsOf(startMetalLb, held),
  });
  for (const figure of Object.keys(ours[0]))
    record(`metallb-${figure}-${held}`, ...[ours, theirs].map((samples) => samples.map((sample) => sample[figure])));
});
