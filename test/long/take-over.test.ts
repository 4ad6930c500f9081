import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, expect, onTestFinished, test } from 'vitest';
import { parse, parseAllDocuments } from 'yaml';
import { CONFIG_WEBHOOK_PATH, WEBHOOK_PATH } from '../../server/webhook.js';
import { pathOf } from '../../shared/kube/paths.js';
import { MERGE, NAMESPACE } from '../support/client.js';
import { installTraefikClass, traefikService } from '../support/ingress.js';
import { reportAddresses } from '../support/node-reports.js';
import { HELM, ROOT, succeed } from '../support/processes.js';
import { ingress, service } from '../support/services.js';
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

const ENABLE_LB = 'svccontroller.k3s.cattle.io/enablelb';
const LB_POOL = 'svccontroller.k3s.cattle.io/lbpool';
const [SECOND, TAILSCALE] = ['192.0.2.11', '100.64.0.5'];

/** The config that `--replace` would install. */
async function proposedConfig() {
  const { code, stdout, stderr } = await k.cli('install --replace --dry-run');
  expect(code, stderr).toBe(0);
  const objects = parseAllDocuments(stdout).map((document) => document.toJS());
  const config = objects.find(({ kind, metadata }) => kind === 'ConfigMap' && metadata.name === 'portlease-config');
  return parse(config.data['config.yaml']);
}

async function metalLb() {
  await k.kubectl('create deployment metallb-controller --image=none');
  onTestFinished(() => k.kubectl('delete deployment metallb-controller'));
}

test('--replace keeps every port and finishes, wherever it is interrupted', async () => {
  await k3s('--disable=servicelb');
  await reportAddresses(k, 'node', { eth0: `${ADDRESS}/24` });
  const theirs = { pihole: ['53/UDP', 80], web: [443], game: [25565] };
  for (const [name, ports] of Object.entries(theirs)) {
    await servedBy('k3s', service(name, ports), ADDRESS);
    await k.edit(name, { metadata: { finalizers: [FINALIZER, 'example.org/mine'] } });
  }
  await k.configure('# Mine.\ndefaultClass: false\npools:\n  - range: 21000-21999 # Narrow.\n');
  const stopPods = await standInForPods();
  try {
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
    // The pool, the take-over's start, three finalizers, its end, and the run that finds nothing left.
    expect(runs).toBeGreaterThanOrEqual(7);
  } finally {
    stopPods();
  }

  for (const [name, ports] of Object.entries(theirs)) {
    const stored = await k.get(name);
    expect(ingress(stored)).toMatchObject([{ ip: ADDRESS, ipMode: 'Proxy' }]);
    expect(stored.metadata.finalizers).toEqual(['example.org/mine']);
    expect(await k.forwarded(name)).toEqual(ports.map((port) => Number.parseInt(port, 10)));
  }
  expect(await configText()).toMatch(/^# Mine.[\s\S]*# Narrow./);
  expect(parse(await configText())).toMatchObject({ defaultClass: true, takeOver: false });
});

test.each([
  [
    'a Service would lose a port that answers',
    () => k3s().then(() => servedBy('k3s', service('git', [22]), ADDRESS)),
    /default\/git would not be taken over.*22/,
  ],
  [
    'lbpool keeps a database off the public node',
    async () => {
      await Promise.all([k3s(), k.node('public', [SECOND])]);
      await servedBy('k3s', service('database', [5432]), ADDRESS);
      await k.edit('database', { metadata: { labels: { [LB_POOL]: 'lan' } } });
    },
    /lbpool \(on default\/database\).*works beside ServiceLB/,
  ],
  [
    'a taint keeps ServiceLB off a node',
    async () => {
      await Promise.all([k3s(), k.node('public', [SECOND])]);
      await k.kubectl('taint node public edge=true:NoSchedule');
    },
    /a new Service in pool default would open on node public/,
  ],
  [
    'portlease would leave out a node that ServiceLB uses',
    async () => {
      await k3s();
      await k.node('second', [SECOND], { labels: { 'node.kubernetes.io/exclude-from-external-load-balancers': '' } });
    },
    /would not answer on 192.0.2.11/,
  ],
  [
    'MetalLB has a LAN address and a public one',
    async () => {
      await Promise.all([k.node('node', [ADDRESS], { external: ['198.51.100.1'] }), metalLb()]);
      await servedBy('controller', service('lan', [80]), ADDRESS);
      await servedBy('controller', service('public', [80]), '198.51.100.1');
    },
    /can't take the place of MetalLB. portlease works beside it/,
  ],
  [
    'MetalLB serves a class of its own',
    async () => {
      await Promise.all([k.node('node', [ADDRESS]), metalLb()]);
      await servedBy('controller', service('web', [80], { loadBalancerClass: 'example.org/metallb' }), '192.0.2.240');
    },
    /can't take the place of MetalLB. portlease works beside it/,
  ],
  [
    "MetalLB's address has been added to a node's interface",
    async () => {
      await Promise.all([k.node('node', [ADDRESS]), metalLb()]);
      await reportAddresses(k, 'node', { eth0: `${ADDRESS}/24`, 'eth0:1': '192.0.2.240/24' });
      await servedBy('controller', service('web', [80]), '192.0.2.240');
    },
    /can't take the place of MetalLB. portlease works beside it/,
  ],
  [
    'kube-vip announces the addresses',
    () => k.node('node', [ADDRESS]).then(() => servedBy('kube-vip', service('web', [80]), ADDRESS)),
    /can't take the place of kube-vip.*works beside it/,
  ],
  [
    "MicroShift's own load balancer serves them",
    () => k.node('node', [ADDRESS]).then(() => servedBy('microshift', service('web', [80]), ADDRESS)),
    /MicroShift's own load balancer can't be turned off.*status-only/,
  ],
  ['no node will report its addresses', () => k3s(), /addresses that only portlease node can see/],
])('--replace changes nothing, and says why, if %s', async (_, prepare, reason) => {
  await prepare();
  const { code, stderr } = await k.cli('install --replace --no-node', 'n\n');
  expect(stderr).toMatch(reason);
  expect(code).toBe(1);
  expect(await configText()).toBeUndefined();
  expect(await k.api.get(WEBHOOK_PATH)).toBeUndefined();
});

test('--replace leaves the pools of a cluster that has moved from MetalLB', async () => {
  await Promise.all([k.node('node', [ADDRESS]), metalLb()]);
  await k.kubectlOk('scale deployment metallb-controller --replicas=0');
  const config = { defaultClass: true, pools: [{ addresses: ['nodes'] }, { name: 'ip', addresses: ['192.0.2.240'] }] };
  await k.configure(config);
  expect(await proposedConfig()).toEqual(config);
  expect((await k.cli('uninstall --yes')).stdout).toContain('scale deployment/metallb-controller --replicas=1');
});

test("--replace keeps each address of ServiceLB's nodes, and opens no Service of portlease's on them", async () => {
  await Promise.all([k3s(), k.node('public', [SECOND])]);
  await k.kubectl(`label node node ${ENABLE_LB}=true`);
  await reportAddresses(k, 'public', { eth0: `${SECOND}/24`, eth1: '198.51.100.1/24' });
  await reportAddresses(k, 'node', {
    eth0: `${ADDRESS}/24`,
    tailscale0: `${TAILSCALE}/32`,
    cni0: '10.42.0.1/24',
    portlease: '10.255.254.2/24',
    wlan0: '2001:db8::5/64',
  });
  await servedBy('k3s', service('jellyfin', [8096]), ADDRESS);
  await k.run({ defaultClass: 'conflicts', pools: [{ nodeSelector: { [ENABLE_LB]: 'true' } }] });
  await k.create(service('private', [81], { loadBalancerClass: 'portlease.dev/lb' }));
  await k.served('private');

  const [pool] = (await proposedConfig()).pools;
  expect(pool.addresses).toEqual(['external-nodes', TAILSCALE]);
  expect(pool.addressesFor).toEqual({ 'default/private': ['nodes'] });
});

test("--replace takes the place of RKE2's ServiceLB, on the nodes that it has", async () => {
  const labels = { 'svccontroller.rke2.cattle.io/enablelb': 'true' };
  await k.node('node', [ADDRESS], { annotations: { 'rke2.io/node-args': '["server","--enable-servicelb"]' }, labels });
  await k.node('second', [SECOND]);
  await servedBy('cloud-controller-manager', service('web', [80]), ADDRESS);
  expect((await proposedConfig()).pools).toMatchObject([{ addresses: ['external-nodes'], nodeSelector: labels }]);
});

const server = (name, args, osImage) => () =>
  k.node(name, [ADDRESS], {
    annotations: { 'k3s.io/node-args': JSON.stringify(['server', ...args]) },
    nodeInfo: { osImage },
  });

test.each([
  [
    'with no cloud controller',
    server('node', ['--disable-cloud-controller']),
    /systemctl restart k3s[\s\S]*kubectl -n kube-system delete daemonsets -l svccontroller.k3s.cattle.io\/svcname/,
  ],
  [
    'under k3d',
    server('k3d-home-server-0', []),
    /docker exec k3d-home-server-0 sh -c .*servicelb.*\n +docker restart k3d-home-server-0/,
  ],
  ['under Rancher Desktop', server('laptop', [], 'Rancher Desktop WSL Distribution'), /rdctl shell .*servicelb/],
  ['on Alpine', server('node', [], 'Alpine Linux v3.22'), /sudo rc-service k3s restart/],
  [
    'with several servers',
    () => Promise.all([server('a', ['--server', 'https://b:6443'])(), server('b', ['--cluster-init'])()]),
    /on each server, in this order: b, a/,
  ],
])('--replace prints the lines that turn off ServiceLB %s', async (_, prepare, lines) => {
  await prepare();
  expect((await k.cli('install --replace --dry-run')).stderr).toMatch(lines);
});

test('--host-names keeps ports 80 and 443 for the controller, beside what is kept for it already', async () => {
  await Promise.all([k3s(), installTraefikClass(k)]);
  await servedBy('k3s', traefikService(), ADDRESS);
  await k.configure({ defaultClass: 'conflicts', pools: [{ keepFor: { 'kube-system/traefik': [8443] } }] });
  await k.cli('install --no-wait --host-names');
  expect(parse(await configText()).pools[0].keepFor).toEqual({ 'kube-system/traefik': [8443, 80, 443] });
});

test.each([
  [
    'annotate',
    'argocd.argoproj.io/tracking-id=home:/ConfigMap:portlease-system/portlease-config',
    /Argo CD.*Application home/,
  ],
  ['label', 'app.kubernetes.io/instance=home', /Argo CD.*Application home/],
  ['label', 'kustomize.toolkit.fluxcd.io/name=home', /Flux.*Kustomization home/],
])('install writes nothing, and prints what to commit, after kubectl %s %s', async (verb, mark, owner) => {
  await k3s();
  await reportAddresses(k, 'node', { eth0: `${ADDRESS}/24` });
  const text = '# Mine.\ndefaultClass: conflicts\n';
  await k.configure(text);
  await k.kubectl(`-n ${NAMESPACE} ${verb} configmap portlease-config ${mark}`);

  const named = await k.cli('install --no-wait --host-names');
  expect(await configText()).toBe(text);
  expect(named.stderr).toMatch(owner);
  expect(parse(named.stdout).data['config.yaml']).toMatch(/^# Mine.[\s\S]*hostNames/);

  const replaced = await k.cli('install --replace --yes');
  expect(await configText()).toBe(text);
  expect(parse(parse(replaced.stdout).data['config.yaml'])).toMatchObject({ defaultClass: true, takeOver: true });
  expect(await k.api.get(WEBHOOK_PATH)).toBeUndefined();
});

test('install leaves the objects that Argo CD applies, and edits a config that is not among them', async () => {
  await Promise.all([k.namespace(NAMESPACE), k.node('node', [ADDRESS])]);
  await k.cli('install --no-wait');
  await k.kubectl(`-n ${NAMESPACE} label deployment portlease argocd.argoproj.io/instance=home`);
  await k.kubectlOk(`-n ${NAMESPACE} scale deployment portlease --replicas=3`);
  expect((await k.cli('install --no-wait')).stderr).toMatch(/Argo CD installed this portlease.*Application home/);

  await k.cli('install --no-wait --host-names');
  expect(parse(await configText()).pools[0].hostNames.domain).toBe('local');
  expect((await k.api.get(pathOf('Deployment', NAMESPACE, 'portlease'))).spec.replicas).toBe(3);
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

  // The config that Helm leaves behind is nobody's.
  await k.cli('install --no-wait --host-names=home.example.org');
  expect(parse(await configText()).pools[0].hostNames.domain).toBe('home.example.org');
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
  const pinned = await k.kubectl('-n kube-system annotate service traefik portlease.dev/pin=80=8081 --dry-run=server');
  expect(pinned.stderr).toMatch(/ServiceLB serves.*pin/);

  await k3s('--disable=servicelb');
  expect(await findings('rivals')).toEqual([
    expect.stringMatching(/k3s ServiceLB is off.*kube-system\/traefik.*install --replace/),
  ]);
  await k.stopAll();
  await k.cli('uninstall --yes');
  expect((await k.get('shop')).metadata.annotations).toEqual({ [PRIORITY]: 'high' });
});

test('plan lists each address that a take-over would open', async () => {
  await k.node('one', [ADDRESS]);
  await k.node('two', ['192.0.2.11']);
  await k.configure({ defaultClass: false });
  await k.create(service('theirs'));
  await k.writeStatus('theirs', [{ ip: ADDRESS }], 'k3s');
  const planned = await k.cliJson('plan --config -', JSON.stringify({ takeOver: true }));
  expect(planned).toMatchObject([
    { service: 'default/theirs', notes: ['would be opened on the new address 192.0.2.11'] },
  ]);
});
