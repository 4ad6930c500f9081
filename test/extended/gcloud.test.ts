import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { ROOT, succeed } from '../support/processes.js';
import { post, service } from '../support/services.js';
import { onePool, withCluster } from '../support/test-cluster.js';

let k;
withCluster((cluster) => {
  k = cluster;
});
const folder = mkdtempSync(join(tmpdir(), 'portlease-test-'));
afterAll(() => rmSync(folder, { recursive: true }));

test('the folder that gcloud would upload installs and runs by itself, signs in, and ignores other clusters', async () => {
  const source = join(folder, 'source');
  await succeed(['bash', `${ROOT}/deploy/gcloud/deploy.sh`, '--stage', source]);
  await succeed(['npm', 'install', '--prefer-offline', '--no-audit'], { cwd: source });
  // In place of Google's metadata server, which hands a function its token.
  const metadata = createServer((request, response) => {
    const token = JSON.stringify({ access_token: k.plane.token, expires_in: 3600, token_type: 'Bearer' });
    response
      .writeHead(200, { 'Metadata-Flavor': 'Google' })
      .end(request.url.includes('/token') ? token : request.url.includes('universe') ? 'googleapis.com' : 'p');
  });
  await once(metadata.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void metadata.close());
  const env = {
    KUBECONFIG: '',
    HOME: folder,
    GOOGLE_APPLICATION_CREDENTIALS: '',
    GOOGLE_CLOUD_PROJECT: 'p',
    GCE_METADATA_HOST: `127.0.0.1:${metadata.address().port}`,
    GCE_METADATA_IP: `127.0.0.1:${metadata.address().port}`,
    PORTLEASE_CLUSTER: 'p/zone/home',
    PORTLEASE_GKE_ENDPOINT: `127.0.0.1:${k.plane.port}`,
    PORTLEASE_GKE_CA: btoa(k.plane.pair.cert),
  };
  await k.configure(onePool());
  await k.create(service('a'));
  const { url } = await k.framework('status-sync', {
    env,
    source,
    main: join(source, 'node_modules/.bin/functions-framework'),
  });
  const push = async (cluster_name) => {
    const protoPayload = {
      methodName: 'io.k8s.core.v1.services.create',
      resourceName: 'core/v1/namespaces/default/services/a',
    };
    const data = btoa(
      JSON.stringify({ protoPayload, resource: { labels: { project_id: 'p', location: 'zone', cluster_name } } }),
    );
    const response = await fetch(url, post(JSON.stringify({ message: { data } })));
    expect(response.status, await response.text()).toBe(200);
    return k.held();
  };
  expect(await push('work')).toEqual([]);
  expect(await push('home')).toEqual(['80/TCP bound default/a']);
});
