import {
  appendFileSync,
  chmodSync,
  cpSync,
  existsSync,
  mkdtempSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { findBinaries } from '../../cli/dev/binaries.js';
import { freePorts } from '../../cli/dev/control-plane.js';
import { Client } from '../support/client.js';
import { Dev, EXAMPLES_ANSWER, guideCommands } from '../support/dev.js';
import { ROOT, Running, run, succeed } from '../support/processes.js';
import { post, review, service } from '../support/services.js';

const root = mkdtempSync(join(tmpdir(), 'portlease-test-'));
const checkout = join(root, 'checkout');
const assets = join(root, 'assets');
const NPM = ['--prefer-offline', '--no-audit', '--no-fund'];
let binaries;

beforeAll(async () => {
  // A copy, since packing rebuilds the bundle that the other tests are running.
  const skipped = ['node_modules', 'dist', '.git', 'files'];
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

function startDev(command, options = {}) {
  const dev = new Dev(command, root, { ...options, env: { KUBEBUILDER_ASSETS: assets, ...options.env } });
  onTestFinished(() => dev.interrupt());
  return dev.ready();
}

async function expectCleanStop(dev) {
  await dev.interrupt();
  await dev.expectNothingLeft();
}

async function expectFunctionsWork(dev) {
  expect(dev.stdout).toMatch(/^status-sync +default\/shop +bound/m);
  expect(dev.stdout).toMatch(EXAMPLES_ANSWER);
  for (const line of guideCommands('curl')) expect(await dev.curl(line), line).toMatchObject({ code: 0 });
}

/** Runs the guide's command for one function in `cwd`, on the cluster of this dev. */
async function expectOneFunctionWorks(dev, cwd) {
  const [line] = guideCommands('npx');
  const framework = new Dev(['sh', '-c', line], root, { cwd, env: { KUBECONFIG: dev.kubeconfig, NODE_ENV: 'test' } });
  onTestFinished(() => framework.interrupt());
  const [, port] = await framework.says(/URL: http:\/\/localhost:(\d+)/);
  const batch = readFileSync(join(cwd, 'examples/events/audit-batch.json'));
  expect(await (await fetch(`http://127.0.0.1:${port}`, post(batch))).json()).toMatchObject({
    services: ['default/shop'],
  });
  await framework.interrupt();
}

test('npm start, in a fresh clone, installs, serves the examples, and leaves nothing after Ctrl-C', async () => {
  const dev = await startDev(['npm', 'start'], {
    cwd: checkout,
    env: { npm_config_prefer_offline: 'true' },
  });
  expect(dev.stdout).toMatch(EXAMPLES_ANSWER);
  const client = new Client(dev.kubeconfig, dev.kubectl);
  expect((await client.kubectl('apply -f -', service('more', [22]))).stderr).toContain('22/TCP is reserved');
  expect(await client.served('more')).toEqual([expect.any(Number)]);
  await expectCleanStop(dev);
});

test('npm run functions, in a fresh clone, serves the examples, and leaves nothing after Ctrl-C', async () => {
  const clone = join(root, 'clone');
  await succeed(['git', 'clone', checkout, clone]);
  const dev = await startDev(['npm', 'run', 'functions'], { cwd: clone, env: { npm_config_prefer_offline: 'true' } });
  expect(dev.stdout).toContain('8080/TCP is held by default/blog');
  await expectFunctionsWork(dev);
  await expectOneFunctionWorks(dev, clone);
  await expectCleanStop(dev);
  expect(await succeed(['git', 'status', '--short'], { cwd: clone })).toBe('');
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
    'deploy/chart/charts/code/files/bundle.json',
    'deploy/chart/webhook-config.yaml',
    '../.bin/kubectl-portlease',
  ]) {
    expect(existsSync(join(installed, file)), file).toBe(true);
  }

  // As root, give root up by way of a first script, since the user `nobody` may not be able to start root's Node.
  const bin = join(user, 'node_modules/.bin/portlease');
  const asNobody = join(user, 'as-nobody.cjs');
  writeFileSync(asNobody, 'if (process.getuid() === 0) { process.setgid(65534); process.setuid(65534); }');
  const command = [process.execPath, '--require', asNobody, bin, 'dev'];
  const dev = await startDev(command, { cwd: user });
  expect(dev.stdout).toMatch(EXAMPLES_ANSWER);
  expect(dev.stdout).toMatch(
    /Warning: default\/shop: 8080\/TCP is served on port \d+: 8080\/TCP is held by default\/blog/,
  );
  const home = mkdtempSync(join(root, 'home-'));
  const tried = [];
  for (const line of dev.stdout.split('try:')[1].trim().split('\n'))
    tried.push(await run(['sh', '-c', line], { cwd: home, env: { HOME: home } }));
  expect(tried).toMatchObject([
    { code: 0, stdout: expect.stringContaining('default/shop is served') },
    { code: 0, stderr: expect.stringContaining('8080/TCP is served on port') },
    { code: 0, stdout: expect.stringContaining('default/wiki') },
  ]);

  const functions = await startDev([...command, '--functions'], { cwd: user });
  await expectFunctionsWork(functions);
  await expectOneFunctionWorks(functions, installed);
  appendFileSync(join(installed, 'dist/functions/index.cjs'), "console.log('the bundle was edited');");
  await functions.says(/the bundle was edited/);
  await expectCleanStop(functions);

  const [port] = await freePorts(1);
  const env = { KUBECONFIG: dev.kubeconfig, NODE_ENV: 'test' };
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
  await expectCleanStop(dev);
});
