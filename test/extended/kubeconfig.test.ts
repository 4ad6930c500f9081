import { once } from 'node:events';
import { chmodSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { expect, onTestFinished, test, vi } from 'vitest';
import { stringify } from 'yaml';
import { clusterAsKubectl } from '../../shared/kube/kubeconfig.js';
import { PORTLEASE, run } from '../support/processes.js';
import { withCluster } from '../support/test-cluster.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

async function listWith(cluster, user, env = {}) {
  const base = JSON.parse(readFileSync(k.kubeconfig, 'utf8'));
  Object.assign(base.clusters[0].cluster, cluster);
  if (user) base.users[0].user = user;
  const KUBECONFIG = k.file('variant', JSON.stringify(base));
  const { code, stderr } = await run([process.execPath, PORTLEASE, 'pools'], { env: { KUBECONFIG, ...env }, cwd: '/' });
  return code === 0 ? 'works' : stderr;
}

async function listening(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return `http://127.0.0.1:${server.address().port}`;
}

test('an exec plugin is found beside the kubeconfig, and is given KUBERNETES_EXEC_INFO', async () => {
  const script = `#!${process.execPath}
    const { apiVersion, kind, spec } = JSON.parse(process.env.KUBERNETES_EXEC_INFO);
    console.log(JSON.stringify({ apiVersion, kind, status: { token: spec.cluster.server && '${k.plane.token}' } }));`;
  chmodSync(k.file('plugin.cjs', script), 0o755);
  expect(
    await listWith(
      {},
      { exec: { apiVersion: 'client.authentication.k8s.io/v1', command: './plugin.cjs', provideClusterInfo: true } },
    ),
  ).toBe('works');
});

test('an http:// server works, as kubectl proxy gives', async () => {
  const proxy = k.start([k.kubectlPath, 'proxy', '--port=0']);
  expect(await listWith({ server: `http://${(await proxy.says(/serve on (\S+)/))[1]}` }, {})).toBe('works');
});

test('HTTPS_PROXY is used, except for loopback and NO_PROXY', async () => {
  const tunnels = [];
  const proxy = createServer().on('connect', ({ url }, client) => {
    tunnels.push(url);
    const server = connect(k.plane.port, '127.0.0.1', () => client.write('HTTP/1.1 200 OK\r\n\r\n'));
    for (const socket of [client, server]) socket.on('error', () => {});
    client.pipe(server).pipe(client);
  });
  const env = { HTTPS_PROXY: await listening(proxy) };
  expect([await listWith({}, undefined, env), tunnels]).toEqual(['works', []]);
  expect(await listWith({ server: 'https://cluster.invalid', 'tls-server-name': 'localhost' }, undefined, env)).toBe(
    'works',
  );
  expect(tunnels[0]).toBe('cluster.invalid:443');

  vi.stubEnv('HTTPS_PROXY', env.HTTPS_PROXY);
  vi.stubEnv('NO_PROXY', '192.0.2.0/24, example.org');
  onTestFinished(() => void vi.unstubAllEnvs());
  const proxied = (host) => clusterAsKubectl({ server: `https://${host}:6443` }).proxyUrl !== undefined;
  expect(['192.0.2.10', 'k3s.example.org', '198.51.100.1'].map(proxied)).toEqual([false, false, true]);
});

test('a kubeconfig that PowerShell saved opens', async () => {
  const KUBECONFIG = k.file(
    'utf16',
    Buffer.from(
      `\uFEFF${stringify(JSON.parse(readFileSync(k.kubeconfig, 'utf8')))}`.replaceAll('\n', '\r\n'),
      'utf16le',
    ),
  );
  expect(await run([process.execPath, PORTLEASE, 'pools'], { env: { KUBECONFIG } })).toMatchObject({ code: 0 });
});
