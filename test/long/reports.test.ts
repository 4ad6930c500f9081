import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { startDnsServer } from '../support/dns-server.js';
import { gatewayOf, installGatewayApi, listener } from '../support/gateway.js';
import { applyForTest, asking, installTraefikClass, routeOf, takeRoute, traefikService } from '../support/ingress.js';
import { reportMappings, routerRequests } from '../support/router.js';
import { service } from '../support/services.js';
import { ADDRESS, onePool, withCluster } from '../support/test-cluster.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

const ranged = (range, more = {}) => ({ annotations: { 'portlease.dev/port-range': range, ...more } });
const manifests = (...objects) => objects.map((object) => JSON.stringify(object)).join('\n---\n');

async function startWithNames(pool = {}) {
  await installTraefikClass(k);
  await k.run(onePool({ hostNames: { domain: 'example.org', namespaces: '*' }, ...pool }));
  await k.create(traefikService());
  await k.served('kube-system/traefik');
}

test('plan reads subfolders with -R, and says so when it skips them', async () => {
  await k.configure(onePool());
  const folder = join(k.plane.folder, 'apps');
  mkdirSync(join(folder, 'shop'), { recursive: true });
  k.file('apps/shop/service.yaml', JSON.stringify(service('shop')));
  expect((await k.cli(`plan -f ${folder}`)).stderr).toContain('were skipped: pass -R');
  expect(await k.cli(`plan -R -f ${folder}`)).toMatchObject({
    stdout: expect.stringContaining('default/shop'),
    stderr: '',
  });
});

test('plan counts the routes in its files', async () => {
  await startWithNames();
  const input = manifests(
    service('shop'),
    service('blog'),
    routeOf('Ingress', 'default/login', 'a.example.net', 'shop'),
    routeOf('HTTPRoute', 'red/x', 'blog.example.org', 'x'),
  );
  expect((await k.cliJson('plan -f -', input)).map(({ ports }) => ports[0].url)).toEqual([
    undefined,
    'http://blog-default.example.org',
  ]);
});

test('a namespace that does not exist is reported when the config is planned, saved and checked', async () => {
  await k.registerConfigCheck(await k.run());
  const config = onePool({ hostNames: { namespaces: ['all', 'default'] } });
  const message = 'hostNames.namespaces of pool default has "all", and there is no such namespace';
  expect((await k.cli('plan --config -', JSON.stringify(config))).stderr).toContain(message);
  expect((await k.configure(config)).join('\n')).toMatch(new RegExp(`^${message}.*write "\\*"$`, 's'));
  expect((await k.cli('doctor')).stdout).toContain(message);
});

test('a message about a range or a name gives only what applies, and its whole remedy', async () => {
  await k.run(
    onePool({ addresses: [ADDRESS, '2001:db8::10'], router: { namespaces: '*' }, hostNames: { namespaces: '*' } }),
  );
  await expect(k.create(service('turn', [3478], ranged('49152-65535/UDP')))).rejects.toThrow(
    "narrow the range in the app's own settings",
  );
  await k.create(service('holder', ['50005/UDP']));
  await k.served('holder');
  await expect(k.create(service('turn', [3478], ranged('50000-50009/UDP')))).rejects.toThrow(
    /add it to portlease.dev\/same-port$/,
  );
  const { warnings } = await k.create(
    service('wide', [3478], ranged('40000-40299/UDP', { 'portlease.dev/router': 'true' })),
  );
  expect(warnings).toMatch(/names 301 ports, and a Service may have 256 mapped.*narrow the range/);
  expect((await k.create(service('shop', [80], asking('my photos at the old house by the lake')))).warnings).toContain(
    'write one name of letters, digits and dashes, like \\"photos\\"',
  );
});

test('list and explain show the addresses behind a name and beside a mapping', async () => {
  await k.node('node', [ADDRESS]);
  await startWithNames({ router: { namespaces: 'default' } });
  await k.create(service('shop'));
  await takeRoute(k, 'shop');
  await k.create(service('whole', [7000], { annotations: { 'portlease.dev/router': '7000' } }));
  await k.create(service('part', [7100, 7200], { annotations: { 'portlease.dev/router': '7100' } }));
  const wanAddress = '192.0.3.1';
  await expect.poll(() => routerRequests(k)).toHaveLength(2);
  await reportMappings(k, { wanAddress });
  await Promise.all([k.showsOn('shop', [undefined]), k.showsOn('whole', [wanAddress])]);
  const { stdout } = await k.cli('list');
  for (const [name, where] of [
    ['shop', `http://shop.example.org,${ADDRESS}:20000`],
    ['whole', `${wanAddress}:7000,${ADDRESS}:7000`],
    ['part', `${ADDRESS}:7100,${wanAddress}:7100`],
  ])
    for (const output of [stdout, (await k.cli(`explain ${name}`)).stdout]) expect(output).toContain(where);
  expect(stdout).not.toContain(`${wanAddress}:7200`);
});

test('doctor gives the DNS record to make, until there is one', async () => {
  await startWithNames();
  const remedy = `add the DNS record *.example.org A ${ADDRESS}`;
  expect((await k.cli('doctor')).stdout).toContain(remedy);

  await startDnsServer(() => ADDRESS);
  expect((await k.cli('doctor')).stdout).not.toContain(remedy);
});

test('a workload with no replicas is named as the reason that there is no pod', async () => {
  await k.run();
  const template = { metadata: { labels: { app: 'shop' } }, spec: { containers: [{ name: 'shop', image: 'none' }] } };
  const spec = { replicas: 0, selector: { matchLabels: { app: 'shop' } }, template };
  await applyForTest(k, { apiVersion: 'apps/v1', kind: 'Deployment', metadata: { name: 'shop' }, spec });
  await k.create(service('shop'));
  await k.served('shop');
  expect((await k.cli('probe shop')).stdout).toMatch(
    /FAIL +pods +deployment\/shop has 0 replicas\s+-> run kubectl -n default scale/,
  );
});

/** A policy that refuses every Ingress and ConfigMap in the namespace `guarded`, until the test ends. */
async function guardNamespace(message) {
  await k.namespace('guarded');
  const about = { apiVersion: 'admissionregistration.k8s.io/v1', metadata: { name: 'guarded' } };
  const resourceRules = [
    { apiGroups: ['*'], apiVersions: ['v1'], operations: ['CREATE'], resources: ['ingresses', 'configmaps'] },
  ];
  const namespaceSelector = { matchLabels: { 'kubernetes.io/metadata.name': 'guarded' } };
  await applyForTest(
    k,
    {
      ...about,
      kind: 'ValidatingAdmissionPolicy',
      spec: { matchConstraints: { resourceRules, namespaceSelector }, validations: [{ expression: 'false', message }] },
    },
    {
      ...about,
      kind: 'ValidatingAdmissionPolicyBinding',
      spec: { policyName: 'guarded', validationActions: ['Deny'] },
    },
  );
  const tryOne = () => k.kubectl('-n guarded create configmap any --dry-run=server');
  await expect.poll(async () => (await tryOne()).stderr).toContain(message);
}

test("where a policy refuses an Ingress or a ConfigMap, explain and doctor give the policy's own words", async () => {
  const words = 'every object needs the label team';
  await Promise.all([guardNamespace(words), startWithNames()]);
  for (const name of ['shop', 'blog']) {
    await k.create(service(name, [80], { namespace: 'guarded', annotations: { 'portlease.dev/publish': 'true' } }));
    for (const kind of ['Ingress', 'ConfigMap']) await k.told(`guarded/${name}`, new RegExp(`its ${kind} was refused`));
  }
  for (const command of ['explain guarded/shop', 'doctor']) {
    const { stdout } = await k.cli(command);
    for (const kind of ['Ingress', 'ConfigMap'])
      expect(stdout, command).toMatch(new RegExp(`its ${kind} was refused .*${words}`));
    expect(stdout, command).not.toMatch(/check that portlease is running|has yet to/);
    if (command === 'doctor') expect(stdout.match(/was refused/g)).toHaveLength(2);
  }
});

test('where the CRD of its route is gone, a Service is told that, and nothing about rights', async () => {
  await installGatewayApi(k);
  await k.apply(gatewayOf([listener.web()]));
  await k.run(onePool({ hostNames: { domain: 'example.org', namespaces: '*' } }));
  await k.create(traefikService());
  await k.served('kube-system/traefik');
  await k.kubectlOk('delete crd httproutes.gateway.networking.k8s.io');
  await k.create(service('shop'));
  await k.told('shop', /the cluster has no HTTPRoute CRD/);
  for (const command of ['explain shop', 'doctor']) {
    const { stdout } = await k.cli(command);
    expect(stdout, command).toContain('the cluster has no HTTPRoute CRD');
    expect(stdout, command).not.toMatch(/no access|for the rights/);
  }
});

test('when its address changes, explain and doctor name the pods that have the old OUTSIDE_HOST', async () => {
  await k.run();
  await k.create(service('git', [2222], { annotations: { 'portlease.dev/publish': 'true' } }));
  await expect.poll(() => k.api.get(pathOf('ConfigMap', 'default', 'git-outside'))).toBeDefined();
  await k.defaultServiceAccount('default');
  const reading = (key) => ({ env: [{ name: key, valueFrom: { configMapKeyRef: { name: 'git-outside', key } } }] });
  for (const [name, environment] of Object.entries({
    all: { envFrom: [{ configMapRef: { name: 'git-outside' } }] },
    host: reading('OUTSIDE_HOST'),
    port: reading('OUTSIDE_PORT_2222'),
  })) {
    const containers = [{ name, image: 'none', ...environment }];
    await k.api.create(pathOf('Pod', 'default'), { metadata: { name }, spec: { containers } });
  }
  expect((await k.cli('explain git')).stdout).not.toContain('these pods');

  await k.configure(onePool({ addresses: ['192.0.2.20'] }));
  await k.told('git', /OutsideChanged/);
  for (const command of ['explain git', 'doctor'])
    expect((await k.cli(command)).stdout, command).toMatch(
      /these pods still have the old one: all, host[:\s]+(-> )?kubectl -n default delete pod all/,
    );
});

test('a mail server whose port 25 is moved is told that no mail will arrive, unless it chose that port', async () => {
  await k.run();
  await k.create(service('relay', [25]));
  const advice = /no mail will arrive.*free that port and add 25\/TCP to portlease.dev\/prefer.*forward it to 20000/;
  expect((await k.create(service('mail', [25, 993]))).warnings).toMatch(advice);
  await k.told('mail', advice);
  expect((await k.cli('explain mail')).stdout).toMatch(advice);
  const pinned = service('chosen', [25], { annotations: { 'portlease.dev/pin': '25=2525' } });
  expect((await k.create(pinned)).warnings).not.toContain('no mail');
});

test('a name that is only in another namespace is suggested', async () => {
  await Promise.all([k.configure(onePool()), k.namespace('code')]);
  await k.create(service('gitea', [3000], { namespace: 'code' }));
  for (const command of ['explain', 'probe'])
    expect(await k.cli(`${command} gitea`)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('there is no Service default/gitea: did you mean code/gitea?'),
    });
});

test('doctor gives a cause once however many Services it strikes, and its JSON still has each', async () => {
  await k.run(onePool({ hostNames: { domain: 'example.org', namespaces: '*' } }));
  for (const name of ['a', 'b', 'c', 'd', 'e']) {
    await k.create(
      service(name, [80], { selector: { app: 'none' }, ...asking('true', { 'portlease.dev/router': '80' }) }),
    );
    await k.served(name);
  }
  const { stdout } = await k.cli('doctor');
  expect(stdout.match(/.*need an IngressClass.*/g)).toEqual([expect.stringContaining('(this affects default/a, ')]);
  for (const cause of ['use the router', 'no pod matches'])
    expect(stdout.split('\n').filter((line) => line.includes(cause))).toEqual([
      expect.stringMatching(/default\/a.*\(likewise default\/b, default\/c, default\/d and 1 more\)$/),
    ]);
  expect((await k.cliJson('doctor')).filter(({ message }) => message.includes('use the router'))).toHaveLength(5);
});

test('list, explain and doctor tell of the Services of other load balancers, and name who serves each', async () => {
  await k.run(onePool({}, { defaultClass: false }));
  await k.create(service('jellyfin', [8096]));
  await k.writeStatus('jellyfin', [{ ip: ADDRESS }], 'k3s');
  await k.create(service('nas', [445], { annotations: { 'metallb.io/ip-allocated-from-pool': 'lan' } }));
  await k.writeStatus('nas', [{ ip: '192.0.2.200' }], 'controller');
  await expect.poll(() => k.held()).toEqual(['8096/TCP foreign default/jellyfin']);

  const { stdout } = await k.cli('list');
  expect(stdout).toMatch(/default\/jellyfin +8096\/TCP +192.0.2.10:8096 +default +served by ServiceLB/);
  expect(stdout).toMatch(/default\/nas +445\/TCP +192.0.2.200:445 +- +served by MetalLB/);
  expect(await k.cliJson('list')).toMatchObject([
    { name: 'jellyfin', state: 'foreign', servedBy: 'ServiceLB' },
    { name: 'nas', state: 'foreign', servedBy: 'MetalLB' },
  ]);
  expect((await k.cli('explain nas')).stdout).toMatch(
    /^default\/nas is served by MetalLB[\s\S]*445\/TCP +192.0.2.200:445[\s\S]*no pod matches/,
  );
  expect((await k.cli('doctor')).stdout).toContain('default/nas has no ready pod');
});
