import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { statusPorts } from '../../shared/allocator/service-status.js';
import { helperName } from '../../shared/annotations/helper-objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import { statusAddresses } from '../../shared/kube/service.js';
import { watch } from '../../shared/kube/watch.js';
import { NAMESPACE } from '../support/client.js';
import { ROOT, succeed } from '../support/processes.js';
import { answers, exposing, keepCalling, NODE, withInstallableLab } from './lab/lab.js';
import { ServiceLb } from './lab/servicelb.js';

const k = withInstallableLab();

/** The config that docs/migrating.md has the reader write. */
const GUIDE = parse(/```yaml\n([\s\S]*?)```/.exec(readFileSync(`${ROOT}/docs/migrating.md`, 'utf8'))[1]);
const TRAEFIK = 'kube-system/traefik';

test.each([
  ['without an ExternalIP', NODE],
  ['with an ExternalIP', '198.51.100.10'],
])("the guide from k3s's ServiceLB, %s", async (_, address) => {
  if (address !== NODE) await k.giveExternalIp(address, { behindNat: false });
  const serviceLb = new ServiceLb(k);
  await serviceLb.start();
  try {
    await Promise.all([k.deploy('traefik', { namespace: 'kube-system' }), k.deploy('app')]);
    await k.create(exposing('traefik', [80, 443], { namespace: 'kube-system' }));
    await k.showsOn(TRAEFIK, [address]);
    await answers('traefik', 80, 'TCP', address);
    const stop = new AbortController();
    onTestFinished(() => stop.abort());
    const shownEver = new Set();
    const onEvent = (traefik) =>
      shownEver.add(`${statusAddresses(traefik)} ${statusPorts(traefik).map(({ port }) => port)}`);
    await new Promise(
      (onStart) =>
        void watch(
          k.api,
          {
            path: pathOf('Service', 'kube-system'),
            query: { fieldSelector: 'metadata.name=traefik' },
            onEvent,
            onStart,
            onError: () => {},
          },
          stop.signal,
        ),
    );

    // Beside it.
    const stopCalling = keepCalling(80, 'TCP', address);
    const installed = await k.cli('install');
    expect(installed.code, installed.stdout + installed.stderr).toBe(0);
    expect(installed.stderr.includes('addresses: [external-nodes]')).toBe(address !== NODE);
    await k.create(exposing('app', [80], { loadBalancerClass: 'portlease.dev/lb' }));
    await answers('app', 20000, 'TCP', address);

    const scale = (replicas) => k.kubectl(`-n ${NAMESPACE} scale deployment/portlease --replicas=${replicas}`);
    await scale(0);
    await expect.poll(() => k.serverPods(), { interval: 500 }).toEqual([]);
    serviceLb.refused.clear();
    await k.kubectl('delete pods -l app=app');
    await expect.poll(() => [...serviceLb.refused]).toEqual([`default/${helperName('default/app')}`]);
    await answers('app', 20000, 'TCP', address);
    expect(await k.forwarded('app')).toEqual([20000]);
    await scale(2);
    await k.shows('app', [20000]);
    expect(await stopCalling()).toEqual(['traefik']);

    // The take-over.
    const config = k.file('config.yaml', stringify(GUIDE));
    expect(await k.cliJson(`plan --config ${config} -n kube-system`)).toMatchObject([
      { service: TRAEFIK, ports: [{ outsidePort: 80 }, { outsidePort: 443 }] },
    ]);
    await serviceLb.disable();
    await k.configure(GUIDE);
    await expect.poll(() => k.forwarded(TRAEFIK)).toEqual([80, 443]);
    await Promise.all([
      answers('traefik', 80, 'TCP', address),
      answers('traefik', 443, 'TCP', address),
      answers('app', 20000, 'TCP', address),
    ]);
    await k.configure({ ...GUIDE, takeOver: false });
    const findings = async () => (await k.cliJson('doctor')).filter(({ level }) => level !== 'ok');
    await expect
      .poll(findings, { interval: 1000 })
      .toMatchObject([{ message: expect.stringContaining('would hang its deletion') }]);
    expect([...shownEver]).toEqual([`${address} 80,443`]);

    // A later delete.
    await k.delete(TRAEFIK);
    await answers('closed', 80, 'TCP', address);
    const [, command] = /holds up its deletion: (kubectl .*)/.exec((await k.cli(`explain ${TRAEFIK}`)).stdout);
    await succeed(['sh', '-c', command], { env: k.env });
    expect(await k.get(TRAEFIK)).toBeUndefined();
  } finally {
    await serviceLb.removeTraces();
  }
});

test('the guide from spec.externalIPs: a Service changes type, keeps its port and answers throughout', async () => {
  await k.create(exposing('a', [8080], { type: 'ClusterIP', externalIPs: [NODE] }));
  await answers('a', 8080);
  const stopCalling = keepCalling(8080);
  await k.run();
  await k.edit('a', { spec: { type: 'LoadBalancer' } });
  await k.shows('a', [8080]);
  await sleep(1500);
  await k.edit('a', { spec: { externalIPs: null } });
  await sleep(2500);
  expect(await stopCalling()).toEqual(['a']);
});
