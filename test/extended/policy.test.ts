import { expect, test } from 'vitest';
import { WEBHOOK_PATH } from '../../server/webhook.js';
import { helperName } from '../../shared/annotations/helper-objects.js';
import { connectApi } from '../../shared/kube/credentials.js';
import { pathOf } from '../../shared/kube/paths.js';
import { NAMESPACE } from '../support/client.js';
import { service } from '../support/services.js';
import { ADDRESS, onePool, withCluster } from '../support/test-cluster.js';

let k;
withCluster(
  (cluster) => {
    k = cluster;
  },
  () => ['--allow-privileged'],
);

const PORTLEASE_USER = `system:serviceaccount:${NAMESPACE}:portlease`;
const JSON_PATCH = 'application/json-patch+json';
const DRY_RUN = { dryRun: 'All' };
const outcome = (work) =>
  work.then(
    () => 'allowed',
    ({ code, message }) => (code === 403 ? 'refused' : message),
  );

async function install(config) {
  await k.configure(config);
  expect(await k.cli('install --no-wait')).toMatchObject({ code: 0 });
  await expect
    .poll(() =>
      outcome(
        k.api.as(PORTLEASE_USER).call('DELETE', pathOf('DaemonSet', NAMESPACE, 'portlease-node'), { query: DRY_RUN }),
      ),
    )
    .toBe('refused');
}

/** What happens to each JSON Patch, of one `add`, that portlease's ServiceAccount sends. */
async function attempts(path, changes) {
  const results = {};
  for (const [pointer, value] of Object.entries(changes)) {
    const body = [{ op: 'add', path: pointer, value }];
    // The ServiceAccount may update some kinds but not patch them, so an admin's dry run works out the result.
    const changed = await k.api.call('PATCH', path, { body, contentType: JSON_PATCH, query: DRY_RUN });
    const isPatched = /services|webhook/.test(path);
    const options = isPatched ? { body, contentType: JSON_PATCH, query: DRY_RUN } : { body: changed, query: DRY_RUN };
    results[pointer] = await outcome(k.api.as(PORTLEASE_USER).call(isPatched ? 'PATCH' : 'PUT', path, options));
  }
  return results;
}

async function expectRefused(path, changes) {
  expect(await attempts(path, changes)).toEqual(
    Object.fromEntries(Object.keys(changes).map((pointer) => [pointer, 'refused'])),
  );
}

test("portlease's ServiceAccount can run svclb, but no pod with more privilege", async () => {
  await install(onePool({ dataPlane: 'svclb' }));
  await k.create(service('a', [80], { labels: { replica: 'none' } }));
  expect(await k.cliJson('repair')).toMatchObject({ failures: [] });
  const path = pathOf('DaemonSet', NAMESPACE, helperName('default/a'));
  expect((await k.api.get(path)).spec.template.spec.nodeSelector).toBeUndefined();

  const pod = '/spec/template/spec';
  const container = `${pod}/containers/0`;
  await expectRefused(path, {
    [`${container}/securityContext/privileged`]: true,
    [`${container}/securityContext/capabilities/add/-`]: 'SYS_ADMIN',
    [`${container}/command`]: ['sh'],
    [`${container}/env/-`]: { name: 'X', valueFrom: { secretKeyRef: { name: 'portlease-webhook', key: 'secret' } } },
    [`${pod}/hostPID`]: true,
    [`${pod}/hostIPC`]: true,
    [`${pod}/volumes`]: [{ name: 'root', hostPath: { path: '/' } }],
    [`${pod}/initContainers`]: [{ name: 'x', image: 'x' }],
    [`${pod}/automountServiceAccountToken`]: true,
    [`${pod}/serviceAccountName`]: 'portlease',
    [`${pod}/securityContext/seccompProfile`]: { type: 'Unconfined' },
    [pod]: { hostNetwork: true, automountServiceAccountToken: false, containers: [{ name: 'x', image: 'x' }] },
    '/spec/template/metadata/labels/app.kubernetes.io~1component': 'server',
  });
  await expectRefused(pathOf('DaemonSet', NAMESPACE, 'portlease-node'), { [`${container}/image`]: 'evil' });
});

test('it cannot rewrite its code or its config, or redirect its webhook', async () => {
  await install(onePool());
  const [bundle] = await k.api.listMetadata(pathOf('ConfigMap', NAMESPACE), {
    query: { labelSelector: 'portlease.dev/bundle' },
  });
  const bundlePath = pathOf('ConfigMap', NAMESPACE, bundle.metadata.name);
  await expectRefused(bundlePath, { '/metadata/labels/mine': 'x' });
  await expectRefused(pathOf('ConfigMap', NAMESPACE, 'portlease-config'), { '/data/config.yaml': '{}' });
  await expectRefused(pathOf('Service', NAMESPACE, 'portlease'), { '/spec/selector': { app: 'evil' } });
  await expectRefused(WEBHOOK_PATH, {
    '/webhooks/0/rules/0/resources': ['pods'],
    '/webhooks/0/clientConfig': { url: 'https://evil.invalid' },
    '/webhooks/0/clientConfig/service/name': 'evil',
    '/webhooks/0/failurePolicy': 'Fail',
    '/webhooks/0/matchConditions': [],
    '/webhooks/-': {
      name: 'a.b.c',
      admissionReviewVersions: ['v1'],
      sideEffects: 'None',
      clientConfig: { url: 'https://evil.invalid' },
    },
    '/metadata/annotations': { 'cert-manager.io/inject-ca-from': 'evil/ca' },
  });
  expect(Object.values(await attempts(WEBHOOK_PATH, { '/webhooks/0/clientConfig/caBundle': btoa('x') }))).toEqual([
    'allowed',
  ]);

  const api = k.api.as(PORTLEASE_USER);
  const annotations = { 'kubernetes.io/service-account.name': 'portlease-node' };
  const token = { metadata: { name: 'portlease-tls', annotations }, type: 'kubernetes.io/service-account-token' };
  expect([
    await outcome(api.delete(bundlePath)),
    await outcome(api.create(pathOf('Secret', NAMESPACE), token)),
  ]).toEqual(['refused', 'refused']);
});

test("portlease node may write only the record of its token's node", async () => {
  await k.node('one', [ADDRESS]);
  await install(onePool());
  const boundObjectRef = { apiVersion: 'v1', kind: 'Node', name: 'one' };
  const { status } = await k.api.create(`${pathOf('ServiceAccount', NAMESPACE, 'portlease-node')}/token`, {
    spec: { boundObjectRef },
  });
  const api = connectApi({ kubeconfig: k.kubeconfigFor(k.plane.port, status.token) });
  const write = (name, labels = {}) =>
    outcome(
      api.create(
        pathOf('ConfigMap', NAMESPACE),
        { metadata: { name, labels: { 'portlease.dev/used-ports': 'node', ...labels } } },
        { query: DRY_RUN },
      ),
    );
  expect(await write('portlease-node-one')).toBe('allowed');
  expect(await write('portlease-node-one', { 'portlease.dev/ledger': 'default' })).toBe('refused');
  for (const name of ['portlease-node-two', 'portlease-ledger-default-00000', 'portlease-used-ports'])
    expect(await write(name)).toBe('refused');
  const config = pathOf('ConfigMap', NAMESPACE, 'portlease-config');
  expect(await outcome(api.replace(config, { ...(await api.get(config)), data: {} }))).toBe('refused');
});

test('install leaves portlease node out with --no-node, and where the namespace refuses its pods', async () => {
  const daemonSet = () => k.api.get(pathOf('DaemonSet', NAMESPACE, 'portlease-node'));
  await install(onePool());
  await k.cli('install --no-wait --no-node');
  expect(await daemonSet()).toBeUndefined();
  await k.kubectl(`label namespace ${NAMESPACE} pod-security.kubernetes.io/enforce=baseline`);
  expect(await k.cli('install --no-wait')).toMatchObject({
    code: 0,
    stderr: expect.stringContaining("refuses portlease node's pods"),
  });
  expect(await daemonSet()).toBeUndefined();
  await k.kubectl(`label namespace ${NAMESPACE} pod-security.kubernetes.io/enforce-`);
});

test("outside its namespace, portlease's ServiceAccount can write only the ConfigMaps that it publishes", async () => {
  await install(onePool());
  const labels = { 'portlease.dev/published': 'true' };
  const portlease = k.api.as(PORTLEASE_USER);
  const create = (metadata) =>
    outcome(portlease.create(pathOf('ConfigMap', 'default'), { metadata }, { query: DRY_RUN }));
  expect([
    await create({ name: 'a-outside', labels }),
    await create({ name: 'a-outside' }),
    await create({ name: 'a', labels }),
  ]).toEqual(['allowed', 'refused', 'refused']);

  await k.api.create(pathOf('ConfigMap', 'default'), { metadata: { name: 'theirs-outside' } });
  const theirs = pathOf('ConfigMap', 'default', 'theirs-outside');
  await expectRefused(theirs, { '/metadata/labels': labels, '/data': { a: 'b' } });
  expect(await outcome(portlease.delete(theirs))).toBe('refused');
});

test("it can delete ServiceLB's pods and no others, and change no annotation of a Service but through its status", async () => {
  await install(onePool());
  await k.defaultServiceAccount('kube-system');
  const deletion = async (name, labels) => {
    const spec = { containers: [{ name: 'main', image: 'none' }] };
    await k.api.create(pathOf('Pod', 'kube-system'), { metadata: { name, labels }, spec });
    return outcome(k.api.as(PORTLEASE_USER).delete(pathOf('Pod', 'kube-system', name)));
  };
  expect(await deletion('svclb-shop', { 'svccontroller.k3s.cattle.io/svcname': 'shop' })).toBe('allowed');
  expect(await deletion('coredns', { 'k8s-app': 'kube-dns' })).toBe('refused');

  await k.create(service('a', [80], { labels: { replica: 'none' } }));
  await expectRefused(pathOf('Service', 'default', 'a'), {
    '/metadata/annotations': { note: 'x' },
    '/metadata/finalizers': ['example.org/hold'],
    '/spec/ports/0/port': 81,
  });
});
