// What `npm run release` makes, used as someone with no clone would.

import { copyFileSync, mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { pathOf } from '../../shared/kube/paths.js';
import { NAMESPACE } from '../support/client.js';
import { HELM, ROOT, run, succeed } from '../support/processes.js';
import { ingress } from '../support/services.js';
import { answers, exposing, keepCalling, withInstallableLab } from './lab/lab.js';
import { BASE, REGISTRY_HOST, startRegistry } from './lab/registry.js';
import { besideServiceLb } from './lab/servicelb.js';

const k = withInstallableLab();
const { LAB_DIR, RELEASE_ROOT } = process.env;
const { version } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
const TEAM = `${REGISTRY_HOST}/team`;
const CHART = `oci://${TEAM}/charts/portlease`;
const DOWNLOADS = join(LAB_DIR, 'downloads');
const ONE_FILE = join(DOWNLOADS, 'portlease');

let registry;
let released;
let image;

/** Releases from a copy of this checkout. Returns the command's result, and the folder of its files. */
async function release(name, { umask = '022', env = {}, base = BASE } = {}) {
  const cwd = join(LAB_DIR, name);
  const copy = `mkdir "$1"; cp -a .git node_modules "$1"; git ls-files -zco --exclude-standard | xargs -0 cp --parents -t "$1"`;
  await succeed(['sh', '-ec', `umask ${umask}; ${copy}; touch "$1/node_modules/.package-lock.json"`, 'sh', cwd], {
    cwd: ROOT,
  });
  const command = ['sh', '-ec', `umask ${umask}; npm run release -- --registry ${TEAM} --base ${base}`];
  return { ...(await run(command, { cwd, env: { ...registry.env, ...env } })), folder: join(cwd, 'release') };
}
const fileOf = (name, { folder } = released) => readFileSync(join(folder, name), 'utf8');

beforeAll(async () => {
  registry = await startRegistry(k);
  released = await release('first');
  expect(released.code, released.stderr).toBe(0);
  [, image] = /^image (.*)/m.exec(fileOf('digests.txt'));
  mkdirSync(DOWNLOADS);
  copyFileSync(join(released.folder, 'portlease.cjs'), ONE_FILE);
});
afterAll(() => registry.running.stop());

const outside = (...command) => succeed(command, { cwd: DOWNLOADS, env: { ...k.env, ...registry.env } });
const helmInstall = (chart) =>
  outside(HELM, 'upgrade', '--install', '--wait', 'portlease', chart, '-n', NAMESPACE, '--create-namespace');
const oldCli = () => outside(process.execPath, join(RELEASE_ROOT, 'dist/portlease.cjs'), 'install');
const workloads = async () => JSON.parse((await k.kubectlOk(`-n ${NAMESPACE} get deploy,ds -o json`)).stdout).items;
const bundles = () =>
  k.api.listMetadata(pathOf('ConfigMap', NAMESPACE), { query: { labelSelector: 'portlease.dev/bundle' } });

async function applyManifest() {
  await k.kubectlOk(`apply -f ${released.folder}/install.yaml`);
  for (const each of ['deployment/portlease', 'daemonset/portlease-node'])
    await k.kubectlOk(`-n ${NAMESPACE} rollout status ${each} --timeout=120s`);
}

const WAYS = {
  'helm install oci://': {
    install: () => helmInstall(CHART),
    before: () => helmInstall(join(RELEASE_ROOT, 'deploy/chart')),
  },
  'kubectl apply -f install.yaml': { install: applyManifest, before: oldCli },
  'the one-file CLI': { install: () => outside(ONE_FILE, 'install'), before: oldCli },
};

async function expectRunsImage() {
  const pods = (await workloads()).map(({ spec }) => spec.template.spec);
  expect(pods.map(({ containers }) => containers[0].image)).toEqual([image, image]);
  expect(pods.flatMap(({ volumes = [] }) => volumes)).toEqual([]);
  await expect
    .poll(async () => (await k.serverPods()).map(({ spec }) => spec.containers[0].image), { timeout: 60_000 })
    .toEqual([image]);
}

async function serveTwoOnPort80() {
  await k.create(exposing('a', [80]));
  await k.served('a');
  await k.create(exposing('b', [80]));
  await Promise.all([answers('a', 80), answers('b', 20000)]);
}

test('two builds of one commit on one base give the same digests and files', async () => {
  const second = await release('second', { umask: '077', env: { TZ: 'Pacific/Auckland' } });
  expect(fileOf('digests.txt').match(/@sha256:[0-9a-f]{64}$/gm)).toHaveLength(3);
  expect(fileOf('SHA256SUMS', second)).toBe(fileOf('SHA256SUMS'));
  expect((await succeed(['sha256sum', '-c', 'SHA256SUMS'], { cwd: released.folder })).match(/: OK/g)).toHaveLength(6);
});

test('the image is not root, records its base, and has the same code for both architectures', async () => {
  const digest = await registry.crane('digest', BASE);
  const layers = [];
  for (const architecture of ['amd64', 'arm64']) {
    const read = async (what) => JSON.parse(await registry.crane(what, image, `--platform=linux/${architecture}`));
    const config = { User: '1000:1000', Labels: { 'org.opencontainers.image.base.digest': digest } };
    expect(await read('config')).toMatchObject({ architecture, config });
    layers.push((await read('manifest')).layers.slice(1));
  }
  expect(layers[0]).toHaveLength(1);
  expect(layers[1]).toEqual(layers[0]);
  const { components } = JSON.parse(fileOf('sbom.cdx.json'));
  expect(components.map(({ purl }) => purl)).toContainEqual(
    expect.stringMatching(/^pkg:npm\/%40kubernetes\/client-node@1/),
  );
  expect(components.at(-1)).toMatchObject({ type: 'container', version: digest });
});

test('a base with one architecture is refused', async () => {
  expect(await release('refused', { base: `${BASE}-only-one` })).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/has no image for a\w+64: pass a --base with amd64 and arm64/),
  });
});

test('the chart holds no code, takes a mirror, and refuses a Node image', async () => {
  const template = (values) =>
    run([HELM, 'template', CHART, `--set=${values}`], { env: { ...k.env, ...registry.env } });
  const { stdout } = await template(
    'image.repository=mirror.invalid/portlease,agent.enabled=true,tls.secretName=given',
  );
  expect(stdout.length).toBeLessThan(50_000);
  const images = parseAllDocuments(stdout).flatMap(
    (each) => each.toJS()?.spec?.template?.spec.containers[0].image ?? [],
  );
  expect(images).toEqual(Array(3).fill(image.replace(TEAM, 'mirror.invalid')));
  expect((await template('image.repository=node')).stderr).toContain('this chart holds no code');
});

test.each(Object.keys(WAYS))('after %s the node pulls the image, and two Services share port 80', async (way) => {
  await WAYS[way].install();
  await expectRunsImage();
  expect(await bundles()).toEqual([]);
  await serveTwoOnPort80();
  expect((await k.kubectlOk(`-n ${NAMESPACE} exec deploy/portlease -- portlease list`)).stdout).toMatch(
    /default\/b +80\/TCP +\S+:20000/,
  );
  expect(await outside(ONE_FILE, 'doctor')).not.toMatch(/WARN|FAIL/);
  if (!way.startsWith('helm')) return;
  await outside(HELM, 'uninstall', 'portlease', '-n', NAMESPACE);
  await answers('closed', 20000);
});

test.each(Object.keys(WAYS))('0.3.0 upgrades to %s, and no port moves', async (way) => {
  await WAYS[way].before();
  await serveTwoOnPort80();
  const state = async () => [await k.held(), ingress(await k.get('a')), ingress(await k.get('b'))];
  const before = await state();
  const callers = [keepCalling(80), keepCalling(20000)];
  await WAYS[way].install();
  await expectRunsImage();
  expect(await state()).toEqual(before);
  await k.create(exposing('a', [80], {}, 'later'));
  await answers('a', 20001);
  expect(await Promise.all(callers.map((stop) => stop()))).toEqual([['a'], ['b']]);
});

test("install.yaml leaves k3s's ServiceLB its Services, and serves the one that would be pending", () =>
  besideServiceLb(k, {}, async (serviceLb) => {
    await k.create(exposing('a', [80]));
    await k.create(exposing('b', [80]));
    await expect
      .poll(async () => (await Promise.all(['a', 'b'].map((name) => k.get(name)))).flatMap(ingress), {
        timeout: 60_000,
      })
      .toHaveLength(1);
    const [first, second] = ingress(await k.get('a')).length > 0 ? ['a', 'b'] : ['b', 'a'];
    await applyManifest();
    await Promise.all([answers(first, 80), answers(second, 20000)]);
    await serviceLb.hasPods(`${first} node Running`);
  }));

test("the npm package uses the image too, and a clone's install goes back to mounted code that is checked", async () => {
  await succeed(['tar', '-xf', join(released.folder, `portlease-${version}.tgz`), '-C', DOWNLOADS]);
  await outside(join(DOWNLOADS, 'package/dist/portlease.cjs'), 'install');
  await expectRunsImage();
  await serveTwoOnPort80();

  await k.install();
  expect(JSON.stringify(await workloads())).not.toContain(TEAM);
  await answers('b', 20000);
  const { name } = (await bundles()).find(({ metadata }) => metadata.name.endsWith('-node-2')).metadata;
  const path = pathOf('ConfigMap', NAMESPACE, name);
  const forged = { ...(await k.api.get(path)), binaryData: { 'mdns.cjs': btoa('evil()') } };
  await expect(k.api.replace(path, forged)).rejects.toThrow('immutable');
  await k.api.delete(path);
  await k.api.create(pathOf('ConfigMap', NAMESPACE), { ...forged, metadata: { name } });
  const ofNode = '-l app.kubernetes.io/component=node';
  // The kubelet keeps its copy for as long as any pod has it mounted.
  const selectNodes = (os) =>
    k.kubectlOk(
      `-n ${NAMESPACE} patch ds portlease-node -p {"spec":{"template":{"spec":{"nodeSelector":{"kubernetes.io/os":"${os}"}}}}}`,
    );
  await selectNodes('none');
  await expect.poll(async () => (await k.kubectl(`-n ${NAMESPACE} get pods ${ofNode}`)).stdout).toBe('');
  await selectNodes('linux');
  await expect
    .poll(async () => (await k.kubectl(`-n ${NAMESPACE} logs ${ofNode}`)).stdout, { interval: 500 })
    .toContain('not as it was installed');
});

test('on 32-bit Arm the released CLI mounts the code, and the released chart says what to use', async () => {
  await k.apply({ apiVersion: 'v1', kind: 'Node', metadata: { name: 'pi', labels: { 'kubernetes.io/arch': 'arm' } } });
  onTestFinished(() => k.kubectl('delete node pi'));
  const printed = await outside(ONE_FILE, 'install', '--dry-run');
  expect(printed).toMatch(/portlease-bundle-[\s\S]*image: node:22/);
  expect(printed).not.toContain(TEAM);
  const { stderr } = await run([HELM, 'template', CHART, '--dry-run=server'], { env: { ...k.env, ...registry.env } });
  expect(stderr).toContain('no image for 32-bit Arm: use portlease install');
});
