import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { findBinaries } from '../../cli/dev/binaries.js';
import { envtestFileName } from '../../cli/dev/envtest.js';

let root;
let server;
let env;
let requests;
let listedHash;

function folderOfPrograms(path) {
  mkdirSync(join(root, path), { recursive: true });
  for (const name of ['etcd', 'kube-apiserver', 'kubectl'])
    writeFileSync(join(root, path, name), '#!/bin/sh\n', { mode: 0o755 });
  return join(root, path);
}

beforeEach(async () => {
  root = mkdtempSync(join(tmpdir(), 'portlease-test-'));
  folderOfPrograms('controller-tools/envtest');
  const archive = execFileSync('tar', ['-czf', '-', '-C', root, 'controller-tools']);
  listedHash = createHash('sha512').update(archive).digest('hex');
  requests = 0;
  server = createServer((request, response) => {
    requests++;
    const release = { hash: listedHash, selfLink: `http://${request.headers.host}/archive` };
    response.end(
      request.url === '/archive'
        ? archive
        : JSON.stringify({ releases: { 'v1.34.1': { [envtestFileName()]: release } } }),
    );
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  env = {
    PATH: '',
    XDG_CACHE_HOME: join(root, 'cache'),
    PORTLEASE_ENVTEST_INDEX: `http://127.0.0.1:${server.address().port}/index`,
  };
});

afterEach(() => {
  server.close();
  rmSync(root, { recursive: true });
});

test('KUBEBUILDER_ASSETS comes before the PATH, and the PATH before a download', async () => {
  const [assets, path] = [folderOfPrograms('assets'), folderOfPrograms('path')];
  expect((await findBinaries(() => {}, { ...env, PATH: path, KUBEBUILDER_ASSETS: assets })).etcd).toBe(
    join(assets, 'etcd'),
  );
  expect((await findBinaries(() => {}, { ...env, PATH: path })).etcd).toBe(join(path, 'etcd'));
  await expect(findBinaries(() => {}, { ...env, KUBEBUILDER_ASSETS: root })).rejects.toThrow(
    'lacks etcd or kube-apiserver',
  );
  expect(requests).toBe(0);
});

test('the download shows progress, goes to the cache folder, and happens once', async () => {
  const said = [];
  const binaries = await findBinaries((line) => said.push(line), env);
  expect(binaries.kubectl).toBe(join(root, 'cache/portlease/envtest-1.34/kubectl'));
  expect(said.join('\n')).toMatch(/Downloading[\s\S]*100%/);
  expect(await findBinaries(() => {}, env)).toEqual(binaries);
  expect(requests).toBe(2);
});

test('a download with the wrong SHA-512 is refused, and nothing of it is kept', async () => {
  listedHash = '0'.repeat(128);
  await expect(findBinaries(() => {}, env)).rejects.toThrow(/SHA-512.*KUBEBUILDER_ASSETS/);
  expect(readdirSync(join(root, 'cache/portlease'))).toEqual([]);
});
