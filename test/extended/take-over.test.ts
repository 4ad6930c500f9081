import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { CONFIG_WEBHOOK_PATH, WEBHOOK_PATH } from '../../server/webhook.js';
import { pathOf } from '../../shared/kube/paths.js';
import { MERGE, NAMESPACE } from '../support/client.js';
import { installTraefikClass, traefikService } from '../support/ingress.js';
import { HELM, ROOT, succeed } from '../support/processes.js';
import { assigned, ingress, service } from '../support/services.js';
import { ADDRESS, onePool, withCluster } from '../support/test-cluster.js';

let k;
withCluster(
  (cluster) => {
    k = cluster;
  },
  // Its own control plane, since a removed admission policy stays in force for a moment.
  () => ['--service-cluster-ip-range=127.96.0.0/16'],
);
afterEach(async () => {
  await k.stopAll();
  for (const { metadata } of await k.api.list(pathOf('Service')))
    if (metadata.finalizers) await k.edit(`${metadata.namespace}/${metadata.name}`, { metadata: { finalizers: null } });
  await k.cli('uninstall --yes');
});

const PRIORITY = 'svccontroller.k3s.cattle.io/priorityclassname';
const FINALIZER = 'service.kubernetes.io/load-balancer-cleanup';
const configText = async () =>
  (await k.api.get(pathOf('ConfigMap', NAMESPACE, 'portlease-config')))?.data['config.yaml'];
const k3s = (...args) =>
  k.node('node', [ADDRESS], { annotations: { 'k3s.io/node-args': JSON.stringify(['server', ...args]) } });

async function servedBy(manager, object, ip) {
  await k.create(object);
  await k.writeStatus(`${object.metadata.namespace}/${object.metadata.name}`, [{ ip }], manager);
}

/** There is no kubelet here. So a replica runs beside the test, and stands for the pods of each `install`. */
async function standInForPods() {
  const replica = await k.serve([], { env: await k.grantRbac() });
  const stop = new AbortController();
  const path = pathOf('Deployment', NAMESPACE, 'portlease');
  const running = (async () => {
    for (; !stop.signal.aborted; await sleep(200)) {
      const [deployment, webhook] = await Promise.all([k.api.get(path), k.api.get(WEBHOOK_PATH)]);
      if (!deployment || !webhook?.webhooks[0].clientConfig.service) continue;
      await k.api.delete(CONFIG_WEBHOOK_PATH);
      await k.register([replica], { probe: false });
      const { replicas } = deployment.spec;
      const status = {
        observedGeneration: deployment.metadata.generation,
        replicas,
        updatedReplicas: replicas,
        readyReplicas: replicas,
        availableReplicas: replicas,
      };
      await k.api.call('PATCH', `${path}/status`, { body: { status }, contentType: MERGE });
    }
  })();
  onTestFinished(() => running);
  return () => stop.abort();
}

test('from MetalLB: it stops at an address that no node has, and then keeps every address and port through interruptions', async () => {
  const [second, floating] = ['192.0.2.11', '192.0.2.240'];
  await Promise.all([k.node('node', [ADDRESS]), k.node('second', [second]), k.namespace('metallb-system')]);
  await k.kubectl('-n metallb-system create deployment controller --image=none');
  onTestFinished(() => k.kubectl('-n metallb-system delete deployment controller'));
  const theirs = { pihole: [ADDRESS, '53/UDP', 80], web: [second, 80, 443], dns: [floating, '53/UDP'] };
  for (const [name, [ip, ...ports]] of Object.entries(theirs)) {
    await servedBy('controller', service(name, ports), ip);
    await k.edit(name, { metadata: { finalizers: [FINALIZER, 'example.org/mine'] } });
  }

  const refused = await k.cli('install --replace --yes');
  expect(refused).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(
      /default\/dns would lose the address 192.0.2.240, which no node has.*add it to a node/,
    ),
  });
  expect([refused.stderr.includes('default/web'), await configText(), await k.api.get(WEBHOOK_PATH)]).toEqual([
    false,
    undefined,
    undefined,
  ]);

  await k.node('second', [second], { external: [floating] });
  const dryRun = await k.cli('install --replace --dry-run');
  expect(dryRun.stderr).toMatch(/default\/web +192.0.2.11:80, 192.0.2.11:443 +192.0.2.11:80, 192.0.2.11:443/);
  expect(dryRun.stdout).toMatch(/^apiVersion/);
  await k.configure('# Mine.\ndefaultClass: false\npools:\n  - range: 21000-21999 # Narrow.\n');
  const stopPods = await standInForPods();
  try {
    const waiting = k.startCli('install --replace --yes --no-node');
    const [, command] = await waiting.says(/kubectl (.* --replicas=0)[\s\S]*Waiting for MetalLB to stop/);
    await waiting.stop();
    expect(assigned(await k.get('web'))).toBeUndefined();
    await k.kubectl(command);

    // Each run is cut off once it has taken one more step.
    const relay = await k.relay();
    let runs = 0;
    for (let code; code !== 0; runs++) {
      const running = k.startCli('install --replace --yes --no-node', { env: relay.env });
      relay.intercept = async ({ method, url }) => {
        if (method !== 'PATCH' || !/portlease-config|default\/services/.test(url)) return undefined;
        setImmediate(() => running.stop());
        return { dropReply: true };
      };
      code = await running.ended;
      expect([0, null], running.stdout + running.stderr).toContain(code);
    }
    // The take-over's start, three finalizers, its end, and the run that finds nothing left.
    expect(runs).toBeGreaterThanOrEqual(6);
  } finally {
    stopPods();
  }

  for (const [name, [ip, ...ports]] of Object.entries(theirs)) {
    const stored = await k.get(name);
    expect([ingress(stored), stored.metadata.finalizers]).toMatchObject([
      [{ ip, ipMode: 'Proxy' }],
      ['example.org/mine'],
    ]);
    expect(await k.forwarded(name)).toEqual(ports.map((port) => Number.parseInt(port, 10)));
  }
  expect(await configText()).toMatch(/^# Mine.[\s\S]*# Narrow./);
  expect(parse(await configText())).toMatchObject({ defaultClass: true, takeOver: false, pools: { length: 3 } });
  await k.stopAll();
  expect((await k.cli('uninstall --yes')).stdout).toContain(
    'kubectl -n metallb-system scale deployment/controller --replicas=1',
  );
});

test('--replace changes nothing if a Service would lose a port that answers', async () => {
  await k3s();
  await servedBy('k3s', service('git', [22]), ADDRESS);
  expect(await k.cli('install --replace --yes')).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/default\/git would not be taken over.*22/),
  });
  expect(await configText()).toBeUndefined();
});

test.each([
  ['y', { domain: 'local', namespaces: ['*'] }],
  ['', undefined],
])('at a terminal, install offers host names and says who could reach what (answer: %j)', async (answer, hostNames) => {
  await Promise.all([k.namespace(NAMESPACE), installTraefikClass(k)]);
  const running = k.atTerminal('install --no-wait');
  await running.says(/Anyone who can reach that controller[\s\S]*Turn on host names\? \[y\/N\]/);
  running.type(`${answer}\r`);
  expect(await running.ended).toBe(0);
  expect(parse(await configText()).pools[0].hostNames).toEqual(hostNames);
  // Nor does an upgrade ask again.
  expect(await k.atTerminal('install --no-wait').ended).toBe(0);
});

test('an upgrade beside ServiceLB changes no config, and --host-names changes only its own keys', async () => {
  await k3s();
  const text = '# Mine.\ndefaultClass: false\npools:\n  - name: home # The LAN.\n';
  await k.configure(text);
  await k.cli('install --no-wait');
  expect(await configText()).toBe(text);
  const { stdout } = await k.cli('install --no-wait --verbose --host-names=Home.Example.org');
  expect(stdout).toContain('deployment/portlease applied');
  expect(await configText()).toBe(`${text}    hostNames: {domain: home.example.org, namespaces: ["*"]}\n`);
});

test.runIf(HELM)('under Helm, --host-names prints the values to set, and they work', async () => {
  await k.namespace(NAMESPACE);
  const helm = (...args) => succeed([HELM, '--namespace', NAMESPACE, ...args], { env: k.env });
  await helm('install', 'portlease', `${ROOT}/deploy/chart`);
  const before = await configText();
  const { stdout, code } = await k.cli('install --host-names');
  expect([code, await configText()]).toEqual([0, before]);
  await helm('upgrade', 'portlease', `${ROOT}/deploy/chart`, '--values', k.file('values.yaml', stdout));
  expect(parse(await configText()).pools[0].hostNames).toEqual({ domain: 'local', namespaces: ['*'] });
  await helm('uninstall', '--no-hooks', 'portlease');
});

test('beside ServiceLB, doctor and explain say what is true, and their remedy works', async () => {
  await k3s();
  await servedBy('k3s', traefikService(), ADDRESS);
  await k.create(service('shop', [80], { annotations: { [PRIORITY]: 'high' } }));
  await k.edit('shop', { metadata: { finalizers: [FINALIZER] } });
  await k.run(onePool({}, { defaultClass: false }));
  const findings = async (...checks) =>
    (await k.cliJson('doctor')).flatMap(({ check, message, remedy }) =>
      checks.includes(check) ? [message, remedy ?? []].flat().join(' -> ') : [],
    );
  expect(await findings('services')).toContainEqual(
    expect.stringMatching(/default\/shop is pending.*k3s ServiceLB -> set defaultClass: conflicts/),
  );
  expect((await k.cli('explain shop')).stdout).toContain('set defaultClass: conflicts');

  await k.configure(onePool({}, { defaultClass: 'conflicts' }));
  await k.shows('shop', [20000]);
  expect((await k.get('shop')).metadata.annotations[PRIORITY]).toBe('served-by-portlease.high');
  expect((await k.cli('explain kube-system/traefik')).stdout).toContain('k3s ServiceLB serves it');
  expect((await k.cli('explain shop')).stdout + (await findings('services', 'rivals'))).not.toContain('turned off');
  expect((await k.create(service('free', [81], { annotations: { 'portlease.dev/pin': '81=8081' } }))).warnings).toMatch(
    /ServiceLB serves.*pin/,
  );

  await k3s('--disable=servicelb');
  expect(await findings('rivals')).toEqual([
    expect.stringMatching(/k3s ServiceLB is off.*kube-system\/traefik.*install --replace/),
  ]);
  await k.stopAll();
  await k.cli('uninstall --yes');
  expect((await k.get('shop')).metadata.annotations).toEqual({ [PRIORITY]: 'high' });
});
