import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { NAMESPACE } from '../support/client.js';
import { HELM, ROOT, succeed } from '../support/processes.js';
import { assigned, ingress, numbers, pinned, review, service, shown } from '../support/services.js';
import { answers, exposing, keepCalling, onNode, withInstallableLab } from './lab/lab.js';

const k = withInstallableLab();

async function bothAnswer() {
  for (const name of ['a', 'b']) {
    expect(
      await k.kubectl(`expose deployment ${name} --type=LoadBalancer --port=80 --target-port=8080 --protocol=TCP`),
    ).toMatchObject({ code: 0 });
  }
  await Promise.all([answers('a', 80), answers('b', 20000)]);
}

async function whatIsLeft() {
  const kinds = (await k.kubectl('api-resources --verbs=list -o name')).stdout
    .split('\n')
    .filter((kind) => kind && !/^(events|componentstatuses)/.test(kind));
  const { stdout } = await k.kubectl(`get ${kinds.join(',')} -A -o name`);
  return stdout.split('\n').filter((name) => name.includes('portlease'));
}

test('install serves two Deployments on port 80, loses nothing to a restart or a renewal, and uninstall leaves nothing', async () => {
  const installed = await k.cli('install');
  expect(installed.code, installed.stdout + installed.stderr).toBe(0);
  expect(await k.cli('doctor')).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('the ServiceAccount portlease has all'),
  });
  await bothAnswer();

  const created = [];
  let streaming = true;
  const stream = (async () => {
    for (; streaming; await sleep(300))
      created.push(await k.create(service(`s${created.length}`, [80], { allocateLoadBalancerNodePorts: false })));
  })();
  const pods = () => k.serverPods();
  await k.kubectl(`-n ${NAMESPACE} rollout restart deployment/portlease`);
  expect(await k.kubectl(`-n ${NAMESPACE} rollout status deployment/portlease --timeout=120s`)).toMatchObject({
    code: 0,
  });
  await expect.poll(pods, { interval: 500 }).toHaveLength(1);
  await k.api.delete(pathOf('Secret', NAMESPACE, 'portlease-tls'));
  const logs = async () =>
    (await k.kubectl(`-n ${NAMESPACE} logs -l app.kubernetes.io/name=portlease --tail=-1`)).stdout;
  await expect.poll(async () => (await logs()).match(/serving a new certificate/g), { interval: 1000 }).toHaveLength(1);
  await sleep(1000);
  streaming = false;
  await stream;
  expect(created.map(assigned)).toEqual(created.map((_, index) => `80/TCP=${20001 + index}`));
  for (const [index, { metadata }] of created.entries()) await k.shows(metadata.name, [20001 + index]);
  expect(await logs()).not.toMatch(/forbidden/i);

  const before = (await pods()).map(({ metadata }) => metadata.uid);
  expect((await k.cli('install')).code).toBe(0);
  expect((await pods()).map(({ metadata }) => metadata.uid)).toEqual(before);

  await k.namespace('doomed');
  await k.create(exposing('a', [443], { namespace: 'doomed' }));
  await k.served('doomed/a');
  expect(await k.cli('uninstall --yes')).toMatchObject({ code: 0 });
  await expect.poll(whatIsLeft, { timeout: 90_000, interval: 1000 }).toEqual([]);
  expect([ingress(await k.get('b')), assigned(await k.get('b')), await k.events('b')]).toEqual([[], undefined, []]);
  await answers('closed', 20000);
  expect(await k.kubectl('delete namespace doomed --timeout=60s')).toMatchObject({ code: 0 });
});

const helm = (...args) => succeed([HELM, '--namespace', NAMESPACE, ...args], { env: k.env });
const chart = ['portlease', `${ROOT}/deploy/chart`, '--wait'];
const isHealthy = () =>
  expect.poll(async () => (await k.cli('doctor')).code, { interval: 1000, timeout: 60_000 }).toBe(0);

test('a default helm install spares a daemon, refuses a forged review, and closes every port when it is removed', async () => {
  await k.listenOnNode('daemon', 2222);
  await helm('install', ...chart, '--create-namespace');
  await isHealthy();
  await bothAnswer();
  expect(assigned(await k.create(exposing('a', [2222], {}, 'git')))).toBe('2222/TCP=20001');
  await Promise.all([answers('a', 20001), answers('daemon', 2222)]);

  const [{ status }, ...others] = await k.serverPods();
  expect(others).toEqual([]);
  const forge = [
    'curl',
    '-sk',
    '--noproxy',
    '*',
    '-o',
    '/dev/null',
    '-w',
    '%{http_code}',
    '-d',
    review(service('forged')).body,
  ];
  expect(await succeed(onNode(...forge, `https://${status.podIP}:8443/assign-ports`))).toBe('403');

  await helm('uninstall', 'portlease');
  await Promise.all([answers('closed', 80), answers('closed', 20000)]);
  expect([ingress(await k.get('b')), await k.companion('b')]).toEqual([[], undefined]);
  await k.delete('a');
  await helm('install', ...chart);
  await Promise.all([answers('b', 20000), answers('a', 20001)]);
});

test('install and Helm take over from each other, with no port moved and no connection failed', async () => {
  expect((await k.cli('install')).code).toBe(0);
  await bothAnswer();
  const callers = [keepCalling(80), keepCalling(20000)];
  await helm('install', ...chart, '--take-ownership', '--force-conflicts');
  await isHealthy();
  expect((await k.cli('install')).stderr).toContain('--from-helm');
  expect(await k.cli('install --from-helm')).toMatchObject({ code: 0 });
  expect(await helm('list', '--short')).toBe('');
  expect(await k.cli('install')).toMatchObject({ code: 0 });
  expect(await Promise.all(callers.map((stop) => stop()))).toEqual([['a'], ['b']]);
});

test('under Helm, doctor gives the label that Pod Security needs, and an upgrade to the agent keeps the ports', async () => {
  await k.namespace(NAMESPACE, { 'pod-security.kubernetes.io/enforce': 'restricted' });
  await helm('install', ...chart.slice(0, -1));
  const remedy = async () => /-> kubectl (label namespace .*)/.exec((await k.cli('doctor')).stdout)?.[1];
  await expect.poll(remedy, { interval: 1000 }).toBeDefined();
  await k.kubectl(await remedy());
  await isHealthy();
  await bothAnswer();

  await helm('upgrade', ...chart, '--set', 'agent.enabled=true,agent.lowPorts=true,config.pools[0].dataPlane=proxy');
  await expect.poll(() => Promise.all([k.companion('a'), k.companion('b')])).toEqual([undefined, undefined]);
  await sleep(2000);
  await Promise.all([answers('a', 80), answers('b', 20000)]);
  expect(shown(await k.get('b'))).toEqual([20000]);
  await helm('uninstall', 'portlease');
  expect((await k.cli('uninstall --yes')).code).toBe(0);
  await expect.poll(whatIsLeft, { timeout: 90_000, interval: 1000 }).toEqual([`namespace/${NAMESPACE}`]);
});

test('uninstall --keep-ports and then install leaves 20 Services on the same ports', async () => {
  expect((await k.cli('install')).code).toBe(0);
  const names = numbers(0, 21).map((index) => `s${index}`);
  // Made in the reverse order of their names, and with a gap, so that assigning afresh would give other ports.
  for (const [index, name] of names.toReversed().entries()) {
    const pin = index % 4 === 3 ? pinned(`80=${9000 + index}`) : {};
    // The one that is deleted is an app of its own, or another would count as its replacement and take its port.
    const app = index === 0 ? 'gone' : ['b', 'a'][index % 2];
    await k.create(exposing(app, [80], { ...pin, allocateLoadBalancerNodePorts: false }, name));
  }
  await k.edit('s17', { metadata: pinned(null) });
  await k.delete(names.pop());
  const ports = () => Promise.all(names.map((name) => k.served(name)));
  const before = await ports();

  expect(await k.cli('uninstall --yes --keep-ports')).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('range: 20000-29999'),
  });
  expect([await k.serverPods(), ingress(await k.get('s19'))]).toEqual([[], []]);
  await answers('closed', 20000);
  expect((await k.cli('install')).code).toBe(0);
  expect(await ports()).toEqual(before);
  for (const [index, [port]] of before.entries()) await answers(index % 2 ? 'a' : 'b', port);
});
