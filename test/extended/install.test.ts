import { readFileSync } from 'node:fs';
import { afterEach, expect, onTestFinished, test } from 'vitest';
import { parse, parseAllDocuments } from 'yaml';
import { STOCK_IMAGE } from '../../cli/installation/image.js';
import { CONFIG_WEBHOOK_PATH, WEBHOOK_PATH } from '../../server/webhook.js';
import { parseConfig } from '../../shared/config/parse.js';
import { ConfigSource } from '../../shared/config/source.js';
import { pathOf } from '../../shared/kube/paths.js';
import { NAMESPACE } from '../support/client.js';
import { HELM, PORTLEASE, ROOT, run, succeed } from '../support/processes.js';
import { assigned, ingress, review, service } from '../support/services.js';
import { ADDRESS, onePool, withCluster } from '../support/test-cluster.js';

// There is no kubelet here, so the pods never start. The node tests run them.
let k;
withCluster(
  (cluster) => {
    k = cluster;
  },
  // Its own control plane, since a removed admission policy stays in force for a moment.
  () => [],
);
afterEach(async () => {
  await k.stopAll();
  await k.cli('uninstall --yes');
});

const objectsIn = (text) => parseAllDocuments(text).flatMap((document) => document.toJS() ?? []);
const configText = async () =>
  (await k.api.get(pathOf('ConfigMap', NAMESPACE, 'portlease-config'))).data['config.yaml'];
const render = async (...args) =>
  objectsIn(await succeed([HELM, 'template', 'portlease', `${ROOT}/deploy/chart`, ...args], { env: k.env }));

async function install(args = '') {
  await k.namespace(NAMESPACE);
  const result = await k.cli(`install --no-wait${args}`);
  expect(result.code, result.stderr).toBe(0);
  return result;
}

test.runIf(HELM).each([NAMESPACE, 'elsewhere'])(
  'the chart, install and webhook-config.yaml give the same objects in %s',
  async (namespace) => {
    const printed = objectsIn(
      await succeed([process.execPath, PORTLEASE, 'install', '--dry-run'], {
        env: { ...k.env, PORTLEASE_NAMESPACE: namespace },
      }),
    );
    const rendered = await render('--namespace', namespace, '--set', 'config.defaultClass=true');
    const comparable = (objects) => {
      for (const { data, metadata } of objects) {
        if (metadata.name === 'portlease-config') metadata.annotations = undefined;
        if (data?.['config.yaml']) data['config.yaml'] = parseConfig(data['config.yaml']);
      }
      return Object.fromEntries(
        objects
          .filter(({ kind }) => kind !== 'Namespace')
          .map((each) => [`${each.kind} ${each.metadata.namespace} ${each.metadata.name}`, each]),
      );
    };
    expect(comparable(rendered)).toEqual(comparable(printed));

    const alone = parse(readFileSync(`${ROOT}/webhook-config.yaml`, 'utf8').replace(NAMESPACE, namespace));
    alone.webhooks[0].clientConfig.service.path = undefined;
    expect(rendered.find(({ kind }) => kind === alone.kind)).toEqual(alone);
    const code = rendered.filter(({ metadata }) => metadata.name.startsWith('portlease-bundle-'));
    expect(code.length).toBeGreaterThan(0);
    expect(code.filter(({ immutable }) => !immutable)).toEqual([]);
    // Flux would take it for a variable.
    expect(JSON.stringify(rendered)).not.toMatch(/\$\{\w/);
    // A plain apply of the hook would close every port.
    expect(rendered.map(({ kind }) => kind)).not.toContain('Job');
  },
);

test.runIf(HELM)(
  'the chart renders the same each time, refuses a misspelt value, and its options suit the API server',
  async () => {
    const options = [
      '--namespace',
      NAMESPACE,
      '--set',
      'agent.enabled=true,agent.lowPorts=true,tls.secretName=given,image.repository=mine,image.tag=7',
    ];
    const rendered = await render(...options);
    expect(await render(...options)).toEqual(rendered);
    expect(
      rendered.filter(({ kind }) => kind === 'Deployment').map(({ spec }) => spec.template.spec.containers[0].image),
    ).toEqual(['mine:7', 'mine:7']);
    await k.namespace(NAMESPACE);
    expect(
      await k.kubectl('create --dry-run=server -f -', { apiVersion: 'v1', kind: 'List', items: rendered }),
    ).toMatchObject({ code: 0 });
    expect(
      (await run([HELM, 'template', `${ROOT}/deploy/chart`, '--set', 'image.tga=1'], { env: k.env })).stderr,
    ).toContain('tga');
  },
);

test('install names the cluster before anything else', async () => {
  const [first] = (await install()).stderr.split('\n');
  expect(first).toContain(`https://127.0.0.1:${k.plane.port}, from ${k.kubeconfig}`);
});

test('install again keeps the config, the secret and the image', async () => {
  await install(' --image=mirror.invalid/node:22');
  await k.configure(onePool({ range: 9000 }));
  await k.serve(['--secret-path', '--no-watch'], { env: await k.grantRbac() });
  await k.stopAll();
  const state = async () => [
    await configText(),
    (await k.api.get(WEBHOOK_PATH)).webhooks,
    (await k.api.get(pathOf('Deployment', NAMESPACE, 'portlease'))).spec,
  ];
  const before = await state();
  await install();
  expect(await state()).toEqual(before);
  expect(before[1][0].clientConfig.service.path).toMatch(/^\/assign-ports\/[0-9a-f]{48}$/);
});

test('beside another load balancer, install sets defaultClass: false and says which class it serves', async () => {
  await k.create(service('theirs'));
  await k.writeStatus('theirs', [{ ip: ADDRESS }], 'controller');
  expect((await install()).stderr).toMatch(/runs here.*only Services with loadBalancerClass: portlease.dev\/lb/);
  expect(await configText()).toContain('defaultClass: false');
  await k.cli('uninstall --yes');
  expect(ingress(await k.get('theirs'))).toHaveLength(1);
});

const helm = (...args) => succeed([HELM, '--namespace', NAMESPACE, ...args], { env: k.env });

/** The config and the replicas of a first installation. */
async function firstChoices(installer) {
  await k.namespace(NAMESPACE);
  await (installer === 'Helm' ? helm('install', 'portlease', `${ROOT}/deploy/chart`) : install());
  const { replicas } = (await k.api.get(pathOf('Deployment', NAMESPACE, 'portlease'))).spec;
  // As a replica reads it at its first start.
  const config = await new ConfigSource(k.api, NAMESPACE).get();
  if (installer === 'Helm') await helm('uninstall', '--no-hooks', 'portlease');
  await k.cli('uninstall --yes');
  return { replicas, ...config };
}

const ENABLE_LB = 'svccontroller.k3s.cattle.io/enablelb';
const k3s = (...args) => ({ annotations: { 'k3s.io/node-args': JSON.stringify(['server', ...args]) } });

test.runIf(HELM).each([
  ['one plain node', () => k.node('node', [ADDRESS]), { replicas: 1, defaultClass: true }],
  [
    'k3s with ServiceLB off',
    () => k.node('node', [ADDRESS], k3s('--disable', 'traefik,servicelb')),
    { defaultClass: true },
  ],
  [
    'ServiceLB on one of two nodes',
    async () => {
      await k.node('node', [ADDRESS], { ...k3s(), labels: { [ENABLE_LB]: 'true' } });
      await k.node('edge', ['192.0.2.11'], { external: ['198.51.100.1'] });
    },
    {
      replicas: 2,
      defaultClass: 'conflicts',
      pools: [{ addresses: ['external-nodes'] }],
    },
  ],
  [
    'a label that ServiceLB left when it was turned off',
    () => k.node('node', [ADDRESS], { ...k3s('--disable=servicelb'), labels: { [ENABLE_LB]: 'true' } }),
    { defaultClass: true, pools: [{ nodeSelector: { [ENABLE_LB]: 'true' } }] },
  ],
  [
    'MetalLB',
    async () => {
      await k.kubectl('create deployment metallb-controller --image=none');
      onTestFinished(() => k.kubectl('delete deployment metallb-controller'));
    },
    { defaultClass: false },
  ],
  [
    'the statuses that ServiceLB left when it was turned off',
    async () => {
      await k.node('node', [ADDRESS], k3s('--disable=servicelb'));
      await k.create(service('theirs')).then(() => k.writeStatus('theirs', [{ ip: ADDRESS }], 'k3s'));
    },
    { defaultClass: true },
  ],
  [
    "another controller's status",
    () => k.create(service('theirs')).then(() => k.writeStatus('theirs', [{ ip: ADDRESS }], 'controller')),
    { defaultClass: false },
  ],
])('Helm and install choose the same config and replicas for %s', async (_, prepare, expected) => {
  await prepare();
  const chosen = await firstChoices('Helm');
  expect(chosen).toMatchObject(expected);
  expect(chosen).toEqual(await firstChoices('install'));
});

test('an upgrade moves the default image to its own exact version, and keeps one that the user chose', async () => {
  const imageAfter = async (change) => {
    await k.kubectlOk(`-n ${NAMESPACE} ${change}`);
    await install();
    return (await k.api.get(pathOf('Deployment', NAMESPACE, 'portlease'))).spec.template.spec.containers[0].image;
  };
  const asInstalled = async (image, note) => {
    await k.kubectlOk(`-n ${NAMESPACE} set image deployment/portlease portlease=${image}`);
    return imageAfter(`annotate deployment/portlease --overwrite portlease.dev/default-image${note}`);
  };
  await install();
  expect(STOCK_IMAGE).toMatch(/^node:\d+\.\d+\.\d+-slim$/);
  expect(await asInstalled('node:24-slim', '-')).toBe('node:24-slim');
  expect(await asInstalled('node:24.0.0-slim', '=node:24.0.0-slim')).toBe(STOCK_IMAGE);
  expect(await imageAfter('set image deployment/portlease portlease=node:24-slim')).toBe('node:24-slim');
  expect(await imageAfter('get deployment/portlease')).toBe('node:24-slim');
});

const imagesIn = (objects) => [
  ...new Set(objects.flatMap(({ spec }) => spec?.template?.spec.containers.map(({ image }) => image) ?? [])),
];

test('a cluster with a 32-bit Arm node gets an image that exists for it', async () => {
  await k.node('pi', [ADDRESS], { nodeInfo: { architecture: 'arm' } });
  await k.node('pc', ['192.0.2.11'], { nodeInfo: { architecture: 'amd64' } });
  const node22 = [expect.stringMatching(/^node:22\.\d+\.\d+-slim$/)];
  const installed = async () =>
    imagesIn(JSON.parse((await k.kubectl(`-n ${NAMESPACE} get deploy,ds -o json`)).stdout).items);
  if (HELM) expect(imagesIn(await render('--dry-run=server'))).toEqual(node22);
  await install();
  expect(await installed()).toEqual(node22);

  await k.api.delete(pathOf('Node', undefined, 'pi'));
  await install();
  expect(await installed()).toEqual([STOCK_IMAGE]);
});

test('install says at once that Node has no image for the nodes, and takes one that is given', async () => {
  await k.node('board', [ADDRESS], { nodeInfo: { architecture: 'riscv64' } });
  expect(await k.cli('install --no-wait')).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/no image for board \(riscv64\).*--image/),
  });
  expect(await k.api.get(pathOf('Deployment', NAMESPACE, 'portlease'))).toBeUndefined();
  await install(' --image=mirror.invalid/node:riscv');
});

test('the package, the chart and the program have one version', async () => {
  const { version } = JSON.parse(readFileSync(`${ROOT}/package.json`, 'utf8'));
  expect(parse(readFileSync(`${ROOT}/deploy/chart/Chart.yaml`, 'utf8'))).toMatchObject({
    version,
    appVersion: version,
  });
  expect((await k.cli('--version')).stdout.trim()).toBe(version);
  expect(readFileSync(`${ROOT}/CHANGELOG.md`, 'utf8')).toContain(`## ${version}`);
});

test('a first install shows ExternalIPs if a node has one, and says so', async () => {
  await k.node('node', [ADDRESS], { external: ['198.51.100.1'] });
  expect((await install()).stderr).toContain('has the ExternalIP 198.51.100.1');
  expect(await configText()).toContain('addresses: [external-nodes]');
});

test('what install prints can be applied from the client, and keeps a config that is there', async () => {
  await k.configure(onePool({ range: 9000 }));
  const before = await configText();
  const applied = await k.kubectl('apply -f -', (await k.cli('install --dry-run')).stdout);
  expect(applied.code, applied.stderr).toBe(0);
  expect(await configText()).toBe(before);
  // No controller here would finish deleting the namespace, which that label lets uninstall do.
  await k.kubectl(`label namespace ${NAMESPACE} app.kubernetes.io/name-`);
});

test.runIf(HELM)("the Helm release's record stays under 600 KB", async () => {
  await k.namespace(NAMESPACE);
  await helm('install', 'portlease', `${ROOT}/deploy/chart`, '--set', 'node.enabled=true,agent.enabled=true');
  const [record] = await k.api.list(pathOf('Secret', NAMESPACE), { query: { labelSelector: 'owner=helm' } });
  await helm('uninstall', '--no-hooks', 'portlease');
  expect(atob(record.data.release).length).toBeLessThan(600_000);
});

test('on OpenShift and MicroShift the pods take the user id that the namespace assigns', async () => {
  const annotate = (change) => k.kubectl(`annotate namespace default openshift.io/sa.scc.uid-range${change}`);
  await annotate('=1000100000/10000');
  onTestFinished(() => annotate('-'));
  const printed = objectsIn((await k.cli('install --dry-run')).stdout);
  const rendered = HELM
    ? await render('--api-versions', 'security.openshift.io/v1', '--set', 'agent.enabled=true')
    : [];
  for (const { spec } of [...printed, ...rendered].filter(({ kind }) => kind === 'Deployment')) {
    expect(spec.template.spec.securityContext).toEqual({
      runAsNonRoot: true,
      seccompProfile: { type: 'RuntimeDefault' },
    });
  }
});

test("with --no-publish, the ServiceAccount has no say over other namespaces' ConfigMaps, Secrets or DaemonSets", async () => {
  await install();
  expect(await k.cli('install --no-wait --no-publish')).toMatchObject({ code: 0 });
  const may = async (what) =>
    (await k.kubectl(`auth can-i ${what} --as=system:serviceaccount:${NAMESPACE}:portlease`)).stdout.trim();
  expect(await may('get configmaps/kube-proxy -n kube-system')).toBe('yes');
  for (const what of [
    'list configmaps -n kube-system',
    'get secrets -n default',
    'create daemonsets -n default',
    `list secrets -n ${NAMESPACE}`,
  ])
    expect(await may(what)).toBe('no');
});

test('only portlease may create a companion with node ports or change its spec, and anyone may label or delete one', async () => {
  await k.configure(onePool());
  await install();
  await k.api.delete(WEBHOOK_PATH);
  const forged = service('forged', [22], { loadBalancerClass: 'portlease.dev/companion' });
  await expect
    .poll(() => k.create(forged, { dryRun: 'All' }).catch(({ message }) => message))
    .toContain('only portlease may');
  await k.create(service('a'));
  expect((await k.cli('repair')).code).toBe(0);
  const { name } = (await k.companion('a')).metadata;
  await expect(k.edit(name, { spec: { ports: [{ port: 22 }] } })).rejects.toThrow('only portlease may');
  await expect(k.edit(name, { spec: { type: 'ClusterIP' } })).rejects.toThrow('only portlease may');
  await k.edit(name, { metadata: { labels: { mine: 'x' } } });
  await k.delete(name);
  expect(await k.companion('a')).toBeUndefined();
});

test('uninstall says what will stop answering, and removes nothing unless told yes', async () => {
  await k.configure(onePool());
  await install();
  await k.api.delete(WEBHOOK_PATH);
  await k.create(service('a'));
  await k.cli('repair');
  expect(await k.cli('uninstall', 'no\n')).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/default\/a +192.0.2.10:80\n/),
  });
  expect(await k.forwarded('a')).toEqual([80]);
  expect((await k.cli('uninstall', 'y\n')).code).toBe(0);
  const a = await k.get('a');
  expect([ingress(a), assigned(a), await k.companion('a'), await k.api.list(pathOf('ConfigMap', NAMESPACE))]).toEqual([
    [],
    undefined,
    undefined,
    [],
  ]);
});

test('a replica puts a secret in both paths, refuses a review without it, and prefers one that is given', async () => {
  await install();
  const { url } = await k.serve(['--secret-path', '--no-watch'], { env: await k.grantRbac(), tls: [] });
  const pathIn = async (path) => (await k.api.get(path)).webhooks[0].clientConfig.service.path;
  const statusOf = async (path) => (await fetch(url + path, review(service('a'), { dryRun: true }))).status;
  expect(await pathIn(CONFIG_WEBHOOK_PATH)).toMatch(/^\/check-config\/[0-9a-f]{48}$/);
  expect([await statusOf('/assign-ports'), await statusOf(await pathIn(WEBHOOK_PATH))]).toEqual([403, 200]);
  await k.kubectl(`-n ${NAMESPACE} create secret generic portlease-webhook --from-literal=secret=0123456789abcdef`);
  await expect.poll(() => pathIn(WEBHOOK_PATH)).toBe('/assign-ports/0123456789abcdef');
});

test("install's table says which is which of a Service's moved ports", async () => {
  await k.node('node', [ADDRESS]);
  await k.create(service('holder', [3000]));
  const ports = [
    { name: 'http', port: 3000 },
    { name: 'ssh', port: 22 },
  ];
  await k.create(service('gitea', ports));
  const { stdout, stderr } = await k.cli('install --dry-run');
  expect(stderr, stdout.slice(0, 200)).toMatch(/default\/gitea .*:2000\d \(http\), 192.0.2.10:2000\d \(ssh\)/);
});
