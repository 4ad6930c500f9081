import { chmodSync, cpSync, existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { findBinaries } from '../../cli/dev/binaries.js';
import { freePorts } from '../../cli/dev/control-plane.js';
import { Client } from '../support/client.js';
import { ROOT, Running, run, succeed } from '../support/processes.js';
import { review, service } from '../support/services.js';

const root = mkdtempSync(join(tmpdir(), 'portlease-test-'));
const checkout = join(root, 'checkout');
const assets = join(root, 'assets');
const NPM = ['--prefer-offline', '--no-audit', '--no-fund'];
let binaries;

beforeAll(async () => {
  // A copy, since packing rebuilds the bundle that the other tests are running.
  const skipped = ['node_modules', 'dist', '.git', 'portlease.cjs.br', 'node.cjs', 'mdns.cjs'];
  cpSync(ROOT, checkout, { recursive: true, filter: (path) => !skipped.includes(basename(path)) });
  const git = ['git', '-c', 'user.name=test', '-c', 'user.email=test@example.invalid', '-c', 'commit.gpgsign=false'];
  for (const step of [['init'], ['add', '.'], ['commit', '-m', 'test']])
    await succeed([...git, ...step], { cwd: checkout });
  // Copies too, since a user who is not root may not be able to read root's.
  binaries = await findBinaries(console.error);
  for (const program of Object.values(binaries))
    cpSync(program, join(assets, basename(program)), { dereference: true });
  chmodSync(root, 0o755);
});
afterAll(() => rmSync(root, { recursive: true, force: true }));

async function startDev(command, options = {}) {
  const scratch = mkdtempSync(join(root, 'tmp-'));
  chmodSync(scratch, 0o777);
  const env = {
    TMPDIR: scratch,
    KUBEBUILDER_ASSETS: assets,
    KUBECONFIG: join(scratch, 'untouched'),
    NODE_COMPILE_CACHE: join(root, 'compiled'),
    ...options.env,
  };
  const dev = new Running(command, { ...options, env, detached: true });
  // As a terminal does, to the whole group.
  const interrupt = () => dev.alive && process.kill(-dev.child.pid, 'SIGINT');
  onTestFinished(() => void interrupt());
  const [, kubeconfig] = await dev.says(/export KUBECONFIG=(\S+)[\s\S]*Running[\s\S]* list\n/, 170);
  return {
    dev,
    kubeconfig,
    async expectCleanStop() {
      interrupt();
      await dev.ended;
      expect(readdirSync(scratch)).toEqual([]);
      expect((await run(['pgrep', '-f', dirname(kubeconfig)])).stdout).toBe('');
    },
  };
}

const ANSWERS = /hello from blog\n.*hello from game\n.*hello from shop\n/;

test('npm start, in a fresh clone, installs, serves the examples, and leaves nothing after Ctrl-C', async () => {
  const { dev, kubeconfig, expectCleanStop } = await startDev(['npm', 'start'], {
    cwd: checkout,
    env: { npm_config_prefer_offline: 'true' },
  });
  expect(dev.stdout).toMatch(ANSWERS);
  const client = new Client(kubeconfig, /kubectl is at (\S+)/.exec(dev.stdout)[1]);
  expect((await client.kubectl('apply -f -', service('more', [22]))).stderr).toContain('22/TCP is reserved');
  expect(await client.served('more')).toEqual([expect.any(Number)]);
  rmSync(`${kubeconfig}-home`, { recursive: true, force: true });
  await expectCleanStop();
});

test.each(['npm pack', 'a git URL'])('installed from %s, dev, the functions and the library work', async (from) => {
  const user = mkdtempSync(join(root, 'user-'));
  chmodSync(user, 0o755);
  writeFileSync(join(user, 'package.json'), '{"type":"module"}');
  let spec = `git+file://${checkout}`;
  if (from === 'npm pack') {
    if (!existsSync(join(checkout, 'node_modules'))) await succeed(['npm', 'ci', ...NPM], { cwd: checkout });
    spec = join(
      user,
      (await succeed(['npm', 'pack', '--pack-destination', user], { cwd: checkout })).trim().split('\n').at(-1),
    );
  }
  await succeed(['npm', 'install', ...NPM, spec], { cwd: user });
  const installed = join(user, 'node_modules/portlease');
  for (const file of [
    'webhook-config.yaml',
    'config.schema.json',
    'deploy/Dockerfile',
    'deploy/chart/charts/code/files/portlease.cjs.br',
    '../.bin/kubectl-portlease',
  ]) {
    expect(existsSync(join(installed, file)), file).toBe(true);
  }

  // As root, give root up by way of a first script, since the user `nobody` may not be able to start root's Node.
  const bin = join(user, 'node_modules/.bin/portlease');
  const asNobody = join(user, 'as-nobody.cjs');
  writeFileSync(asNobody, 'if (process.getuid() === 0) { process.setgid(65534); process.setuid(65534); }');
  const { dev, kubeconfig, expectCleanStop } = await startDev([process.execPath, '--require', asNobody, bin, 'dev'], {
    cwd: user,
  });
  expect(dev.stdout).toMatch(ANSWERS);
  expect(dev.stdout).toMatch(
    /Warning: default\/shop: 8080\/TCP is served on port \d+: 8080\/TCP is held by default\/blog/,
  );
  const home = mkdtempSync(join(root, 'home-'));
  const tried = [];
  for (const command of dev.stdout.split('try:')[1].trim().split('\n'))
    tried.push(await run(['sh', '-c', command], { cwd: home, env: { HOME: home } }));
  expect(tried).toMatchObject([
    { code: 0, stdout: expect.stringContaining('default/shop is served') },
    { code: 0, stderr: expect.stringContaining('8080/TCP is served on port') },
    { code: 0, stdout: expect.stringContaining('default/wiki') },
  ]);

  const [port] = await freePorts(1);
  const env = { KUBECONFIG: kubeconfig, NODE_ENV: 'test' };
  const framework = new Running(
    [
      join(user, 'node_modules/.bin/functions-framework'),
      '--target=assign-ports',
      `--source=${installed}`,
      `--port=${port}`,
    ],
    { env },
  );
  onTestFinished(() => framework.stop());
  await framework.says(/Serving function/);
  const { response } = await (await fetch(`http://127.0.0.1:${port}`, review(service('new', [9999])))).json();
  expect(atob(response.patch)).toContain('9999/TCP=9999');

  const program =
    "import { KeyPorts } from 'portlease';\nconst port = await new KeyPorts({ configMap: 'keys' }).lease('a/b');\nconsole.log(port.toFixed());\n";
  for (const name of ['use.ts', 'use.js']) writeFileSync(join(user, name), program);
  await succeed(
    [
      join(ROOT, 'node_modules/.bin/tsc'),
      '--strict',
      '--noEmit',
      '--module',
      'nodenext',
      '--target',
      'es2022',
      'use.ts',
    ],
    { cwd: user },
  );
  expect(await succeed([process.execPath, 'use.js'], { cwd: user, env })).toBe('50000\n');
  await expectCleanStop();
});
