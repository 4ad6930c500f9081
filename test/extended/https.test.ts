import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { pathOf } from '../../shared/kube/paths.js';
import { challengeRoute, REFUSAL, startCertManager } from '../support/cert-manager.js';
import { NAMESPACE } from '../support/client.js';
import { startDnsServer } from '../support/dns-server.js';
import { GATEWAY, gatewayOf, installGatewayApi, listener } from '../support/gateway.js';
import {
  applyForTest,
  asking,
  crdOf,
  installTraefikClass,
  routeOf,
  routes,
  traefikService,
} from '../support/ingress.js';
import { service } from '../support/services.js';
import { ADDRESS, onePool, withCluster } from '../support/test-cluster.js';

let k;
withCluster(
  (cluster) => {
    k = cluster;
  },
  () => [],
);

const MIDDLEWARES = 'traefik.ingress.kubernetes.io/router.middlewares';
const LOGIN = { [MIDDLEWARES]: 'auth-login@kubernetescrd' };
const ROUTE = pathOf('Ingress', 'default', 'shop-outside');
const CONFIG = pathOf('ConfigMap', NAMESPACE, 'portlease-config');

const withNames = (keys = {}) => onePool({ hostNames: { domain: 'example.org', namespaces: ['*'], ...keys } });
const urlsOn = async (name) => (await k.get(name)).metadata.annotations?.['portlease.dev/assigned-urls'];
const hasUrls = (name, urls) => expect.poll(() => urlsOn(name), { message: name }).toBe(urls);
const annotationsOnRoute = async () => (await k.api.get(ROUTE))?.metadata.annotations;
const storedHostNames = async () => parse((await k.api.get(CONFIG)).data['config.yaml']).pools[0].hostNames;

async function start(keys = {}, relay = undefined) {
  const limited = await k.grantRbac();
  const { token } = JSON.parse(readFileSync(limited.KUBECONFIG, 'utf8')).users[0].user;
  await installTraefikClass(k);
  await k.create(traefikService());
  const replica = await k.run(withNames(keys), [], {
    env: relay ? { KUBECONFIG: k.kubeconfigFor(relay.port, token) } : limited,
  });
  await k.served('kube-system/traefik');
  return replica;
}

/** What the policies say to portlease's own account, once they have read the config. */
async function mayWrite(change) {
  const route = await k.api.get(ROUTE);
  change(route);
  const portlease = k.api.as(`system:serviceaccount:${NAMESPACE}:portlease`);
  return portlease.replace(ROUTE, route, { query: { dryRun: 'All' } }).then(
    () => true,
    ({ code, message }) => (code === 403 ? false : message),
  );
}

test('the URL becomes https once the certificate is ready, and the name lasts through the challenge', async () => {
  await start({ clusterIssuer: 'works' });
  await k.create(service('shop', [80], { annotations: { 'portlease.dev/publish': 'true' } }));
  await hasUrls('shop', '80/TCP=http://shop.example.org');
  expect((await k.cli('explain shop')).stdout).toContain('has no certificate, since cert-manager is not installed');
  const { uid } = (await k.api.get(ROUTE)).metadata;

  let duringChallenge;
  await startCertManager(k, async () => {
    await k.repair();
    duringChallenge = await urlsOn('shop');
  });
  await hasUrls('shop', '80/TCP=https://shop.example.org');
  expect(duringChallenge).toBe('80/TCP=http://shop.example.org');
  expect(await k.api.get(ROUTE)).toMatchObject({
    metadata: { uid },
    spec: { tls: [{ hosts: ['shop.example.org'], secretName: 'shop-outside-tls' }] },
  });
  const published = async () => (await k.api.get(pathOf('ConfigMap', 'default', 'shop-outside'))).data.OUTSIDE_URL;
  await expect.poll(published).toBe('https://shop.example.org');
  expect((await k.events('shop')).join()).not.toMatch(/NameContested|NameTaken/);

  await k.configure(withNames());
  await hasUrls('shop', '80/TCP=http://shop.example.org');
  await expect.poll(async () => (await k.api.get(ROUTE)).spec.tls).toBeUndefined();
  expect(await annotationsOnRoute()).not.toHaveProperty(['cert-manager.io/cluster-issuer']);
});

test("an issuer's refusal is in an Event, explain and doctor, as is an issuer that does not exist", async () => {
  await startCertManager(k);
  await start({ clusterIssuer: 'fails' });
  await k.create(service('shop'));
  await k.told('shop', new RegExp(`NoCertificate: shop.example.org has no certificate from fails.*${REFUSAL}`));
  expect(await urlsOn('shop')).toBe('80/TCP=http://shop.example.org');
  expect((await k.cli('explain shop')).stdout).toContain(REFUSAL);
  expect((await k.cli('doctor')).stdout).toMatch(new RegExp(`WARN.*${REFUSAL}`));
  await k.configure(withNames({ clusterIssuer: 'misspelt' }));
  expect((await k.cli('doctor')).stdout).toContain('there is no ClusterIssuer misspelt');
});

test("only a challenge's own path is overlooked, in either kind of route", async () => {
  await applyForTest(k, crdOf('gateway.networking.k8s.io', 'v1', 'HTTPRoute'));
  await start();
  await k.create(service('shop', [80], asking('shop')));
  for (const kind of ['Ingress', 'HTTPRoute']) {
    await hasUrls('shop', '80/TCP=http://shop.example.org');
    await k.apply(challengeRoute(kind, 'default', 'shop.example.org'));
    await k.repair();
    expect(await urlsOn('shop')).toBe('80/TCP=http://shop.example.org');
    const disguised = challengeRoute(kind, 'default', 'shop.example.org', '/');
    await k.apply(disguised);
    await hasUrls('shop', undefined);
    await k.kubectlOk('delete -f -', disguised);
  }
});

test('with no issuer, portlease makes no call about certificates', async () => {
  const relay = await k.relay();
  await start({}, relay);
  await k.create(service('shop'));
  await hasUrls('shop', '80/TCP=http://shop.example.org');
  expect(relay.calls.map(({ url }) => url).join()).toContain('ingresses');
  expect(relay.calls.map(({ url }) => url).join()).not.toContain('cert-manager');
});

test("a route has the config's annotations and none of its Service's, and TLS is not passed through", async () => {
  await start();
  await k.create(service('shop', [80, 443], { annotations: { [MIDDLEWARES]: 'none', 'example.org/mine': 'x' } }));
  await hasUrls('shop', '80/TCP=http://shop.example.org,443/TCP=https://shop.example.org');

  const more = { 'gethomepage.dev/enabled': true, 'example.org/snippet': 'say "a\\b";\n# and\nend' };
  await k.configure(withNames({ routeAnnotations: { ...LOGIN, ...more } }));
  await expect.poll(annotationsOnRoute).toEqual({
    ...LOGIN,
    ...more,
    'gethomepage.dev/enabled': 'true',
    'traefik.ingress.kubernetes.io/router.entrypoints': 'web,websecure',
    'portlease.dev/configured-annotations': expect.any(String),
  });
  await expect.poll(() => routes(k)).toEqual(['default/shop-outside shop.example.org']);
  expect((await k.create(service('vault', [443], asking('vault')))).warnings).toContain(
    "passing TLS through would go around the pool's routeAnnotations",
  );

  await k.configure(JSON.stringify(withNames({ routeAnnotations: { 'example.org/snippet': 'one\ntwo' } })));
  await expect.poll(annotationsOnRoute).toMatchObject({ 'example.org/snippet': 'one\ntwo' });
  expect(await annotationsOnRoute()).not.toHaveProperty([MIDDLEWARES]);
  await k.configure(withNames());
  await expect.poll(annotationsOnRoute).toEqual({ 'traefik.ingress.kubernetes.io/router.entrypoints': 'web' });
});

test("portlease's account can put no other annotation on a route, and name no other Secret", async () => {
  await start();
  await k.configure(
    `# example.org/commented: out\n${JSON.stringify(withNames({ clusterIssuer: 'works', routeAnnotations: LOGIN }))}`,
  );
  await k.create(service('shop'));
  await expect.poll(annotationsOnRoute).toMatchObject(LOGIN);
  const annotating = (key, value) => (route) => Object.assign(route.metadata.annotations, { [key]: value });
  const snippet = annotating('nginx.ingress.kubernetes.io/server-snippet', 'true');
  const changes = {
    'another key': snippet,
    'a key in a comment': annotating('example.org/commented', 'out'),
    'another value': annotating(MIDDLEWARES, 'evil@file'),
    'a value that hides in a comment': annotating(MIDDLEWARES, '# evil'),
    'another key, with no label': (route) => {
      snippet(route);
      route.metadata.labels['portlease.dev/annotated'] = undefined;
    },
    'another Secret': ({ spec }) => Object.assign(spec.tls[0], { secretName: 'wildcard' }),
    'another host': ({ spec }) => spec.tls[0].hosts.push('bank.example.org'),
  };
  expect(await mayWrite(() => {})).toBe(true);
  for (const [name, change] of Object.entries(changes)) expect(await mayWrite(change), name).toBe(false);
  expect((await k.kubectl(`auth can-i get secrets --as=system:serviceaccount:${NAMESPACE}:portlease`)).stdout).toBe(
    'no\n',
  );
});

test('a route that may not get its login is removed', async () => {
  await start();
  await k.create(service('shop'));
  await hasUrls('shop', '80/TCP=http://shop.example.org');
  const admission = { apiVersion: 'admissionregistration.k8s.io/v1', metadata: { name: 'no-middlewares' } };
  const rule = {
    apiGroups: ['networking.k8s.io'],
    apiVersions: ['v1'],
    operations: ['CREATE', 'UPDATE'],
    resources: ['ingresses'],
  };
  const validations = [{ expression: `!object.metadata.?annotations[?'${MIDDLEWARES}'].hasValue()` }];
  await applyForTest(
    k,
    {
      ...admission,
      kind: 'ValidatingAdmissionPolicy',
      spec: { matchConstraints: { resourceRules: [rule] }, validations },
    },
    {
      ...admission,
      kind: 'ValidatingAdmissionPolicyBinding',
      spec: { policyName: 'no-middlewares', validationActions: ['Deny'] },
    },
  );
  const probe = routeOf('Ingress', 'default/probe', 'probe.example.org', 'probe');
  probe.metadata.annotations = LOGIN;
  await expect
    .poll(async () => (await k.kubectl('create --dry-run=server -f -', probe)).stderr)
    .toContain('no-middlewares');

  await k.configure(withNames({ routeAnnotations: LOGIN }));
  await expect.poll(() => routes(k)).toEqual([]);
  await hasUrls('shop', undefined);
  await k.told('shop', /no-middlewares/);
});

const AFTER_A_REINSTALL = { 'example.org/after-a-reinstall': 'yes' };
async function installAgainAfter(uninstall) {
  await k.grantRbac();
  expect(await k.cli(uninstall)).toMatchObject({ code: 0 });
  // The API server looks at its policies once a second, and nothing shows when it has.
  await sleep(2500);
  await start({ routeAnnotations: AFTER_A_REINSTALL });
  await k.create(service('shop'));
}

test('a login still works after uninstall --keep-ports and a new install', async () => {
  await installAgainAfter('uninstall --yes --keep-ports');
  await expect.poll(annotationsOnRoute).toMatchObject(AFTER_A_REINSTALL);
});

test('after a whole uninstall, a new install has no route without its login until the API server restarts', async () => {
  await installAgainAfter('uninstall --yes');
  await k.told('shop', /portlease-route-annotations.*(no params found|no longer follows the config)/);
  expect(await routes(k)).toEqual([]);
  await k.plane.stopApiServer();
  await k.plane.startApiServer();
  await k.edit('shop', { metadata: { labels: { edited: 'yes' } } });
  await expect.poll(annotationsOnRoute).toMatchObject(AFTER_A_REINSTALL);
});

test('a Gateway that the config did not name gets no route without the login', async () => {
  await installGatewayApi(k);
  await k.apply(gatewayOf([listener.web()]));
  await k.create(traefikService());
  await k.run(withNames({ routeAnnotations: LOGIN }), [], { env: await k.grantRbac() });
  await k.served('kube-system/traefik');
  expect((await k.create(service('shop'))).warnings).toMatch(new RegExp(`rules out names through ${GATEWAY}`));
  await k.served('shop');
  await k.repair();
  expect(await k.api.list(pathOf('HTTPRoute'))).toEqual([]);
});

test('with automatic: false, only a Service that asks gets a name', async () => {
  await start({ automatic: false });
  expect((await k.create(service('shop'))).warnings).toContain('for a name, set portlease.dev/host');
  await k.create(service('blog', [80], asking('true')));
  await hasUrls('blog', '80/TCP=http://blog.example.org');
  await k.repair();
  expect(await routes(k)).toEqual(['default/blog-outside blog.example.org']);
});

async function beforeInstall(host, address, ingressClassName = 'traefik') {
  await k.node('node', [ADDRESS]);
  await installTraefikClass(k);
  await k.configure(onePool());
  await k.create(traefikService());
  await k.repair();
  const route = routeOf('Ingress', 'default/blog', host, 'blog');
  await k.apply({ ...route, spec: { ...route.spec, ingressClassName } });
  await startDnsServer((name) => (name.endsWith('.example.org') ? address : undefined));
}

test.each([
  ['a public address', ['blog.example.org', '203.0.113.7'], false],
  ['a wildcard with a public IPv6 address', ['*.example.org', '2001:db8::7'], false],
  ['a private address', ['blog.example.org', '192.168.1.10'], undefined],
  ["another controller's route", ['blog.example.org', '203.0.113.7', 'external'], undefined],
])('install --host-names --yes, beside %s, decides whether names are automatic', async (_, setUp, automatic) => {
  await beforeInstall(...setUp);
  const { stderr } = await k.cli('install --host-names --yes --no-wait');
  expect((await storedHostNames()).automatic).toBe(automatic);
  expect(/of the Ingress default\/blog, resolves to the public address/.test(stderr)).toBe(automatic === false);
});

test('a yes at a terminal leaves names automatic, doctor then warns, and a later install does not ask', async () => {
  await beforeInstall('blog.example.org', '203.0.113.7');
  const install = k.atTerminal('install --host-names --no-wait');
  await install.says(/do not ask for one\?/);
  install.type('y\n');
  expect(await install.ended).toBe(0);
  await k.cli('install --host-names --no-wait');
  expect(await storedHostNames()).toEqual({ domain: 'local', namespaces: ['*'] });
  expect((await k.cli('doctor')).stdout).toMatch(/WARN +names +blog.example.org.*public address 203.0.113.7/);
});

test('install --cluster-issuer sets the key, and needs host names', async () => {
  await k.configure(onePool());
  expect(await k.cli('install --no-wait --cluster-issuer works')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('add --host-names'),
  });
  await k.cli('install --no-wait --host-names example.org --cluster-issuer Works');
  expect(await storedHostNames()).toMatchObject({ domain: 'example.org', clusterIssuer: 'works' });
});
