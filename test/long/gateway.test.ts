import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import PQueue from 'p-queue';
import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { connectApi } from '../../shared/kube/credentials.js';
import { pathOf } from '../../shared/kube/paths.js';
import { NAMESPACE } from '../support/client.js';
import {
  answerRoute,
  checkSchema,
  GATEWAY,
  gatewayOf,
  httpRouteOf,
  installGatewayApi,
  listener,
} from '../support/gateway.js';
import { installTraefikClass, routeOf, traefikService } from '../support/ingress.js';
import { asInPod } from '../support/processes.js';
import { ingress, knativeEvent, numbers, service } from '../support/services.js';
import { onePool, withCluster } from '../support/test-cluster.js';

let k;
withCluster(
  (cluster) => {
    k = cluster;
  },
  // Its own control plane, since it installs the admission policies.
  () => [],
);

const withNames = (hostNames = {}) =>
  onePool({ hostNames: { domain: 'example.org', namespaces: ['*'], ...hostNames } });
const urlsOn = async (name) => (await k.get(name)).metadata.annotations?.['portlease.dev/assigned-urls'];
const hasUrls = (name, urls) => expect.poll(() => urlsOn(name), { message: name }).toBe(urls);
const ownRoutes = async (tlsVersion = 'v1') => {
  const query = { labelSelector: 'portlease.dev/published' };
  const list = (kind) => {
    const path = kind === 'TLSRoute' ? pathOf(kind).replace('/v1/', `/${tlsVersion}/`) : pathOf(kind);
    return k.api.list(path, { query }, () => kind.toLowerCase());
  };
  return (await Promise.all(['Ingress', 'HTTPRoute', 'TLSRoute'].map(list))).flat();
};
const routeNames = async () =>
  JSON.parse(
    (await k.api.get(pathOf('ConfigMap', NAMESPACE, 'portlease-route-names')))?.data['route-names.v1.json'] ?? '[]',
  ).map(({ name }) => name);

async function start(config = withNames(), options = {}) {
  await k.create(traefikService());
  const replica = await k.run(config, ['--sweep-seconds=3600', '--leader-seconds=60'], {
    ...options,
    env: { ...options.env, ...(await k.grantRbac()) },
  });
  await k.served('kube-system/traefik');
  return replica;
}

test('a name is shown only once the Gateway has accepted its route, and CRDs that come late are noticed', async () => {
  await start();
  await k.create(service('shop', [80, 443]));
  await k.told('shop', /host names need an IngressClass/);
  await installGatewayApi(k);
  await k.apply(gatewayOf([listener.web(), listener.passthrough()]));

  await answerRoute(k, 'HTTPRoute', 'default/shop-outside', { reason: 'NoMatchingParent' });
  await k.told('shop', /shop.example.org is not routed, since listener web of .* reports NoMatchingParent/);
  await answerRoute(k, 'HTTPRoute', 'default/shop-outside', { generation: 0 });
  await k.repair();
  expect(await urlsOn('shop')).toBeUndefined();
  const routes = [await answerRoute(k, 'HTTPRoute', 'default/shop-outside')];
  await hasUrls('shop', '80/TCP=http://shop.example.org');
  routes.push(await answerRoute(k, 'TLSRoute', 'default/shop-outside'));
  await expect.poll(async () => ingress(await k.get('shop'))[0].hostname).toBe('shop.example.org');
  for (const route of routes) checkSchema(route);
  expect(() => checkSchema({ ...routes[0], spec: { hostnames: ['A_b'] } })).toThrow();
  expect(await k.cli('repair --dry-run')).toMatchObject({ code: 0 });

  // The policies.
  const own = connectApi({ kubeconfig: (await k.grantRbac()).KUBECONFIG });
  const path = pathOf('HTTPRoute', 'default', 'shop-outside');
  const stored = await k.api.get(path);
  const [rule] = stored.spec.rules;
  const withSpec = (spec) => ({ ...stored, spec: { ...stored.spec, ...spec } });
  for (const spec of [
    { hostnames: ['*.example.org'] },
    { rules: [{ ...rule, filters: [{ type: 'RequestMirror' }] }] },
    { rules: [{ backendRefs: [{ ...rule.backendRefs[0], name: 'vault' }] }] },
    { rules: [{ backendRefs: [{ ...rule.backendRefs[0], namespace: 'kube-system' }] }] },
    { parentRefs: [{ kind: 'Service', name: 'vault' }] },
  ])
    await expect(own.replace(path, withSpec(spec)), JSON.stringify(spec)).rejects.toThrow(/may only send one host/);
  await expect(
    own.create(pathOf('HTTPRoute', 'default'), httpRouteOf('default/x', 'x.example.org', 'x')),
  ).rejects.toThrow(/only the routes that it publishes/);
  await expect(k.api.replace(path, withSpec({ hostnames: ['b.example.org'] }))).rejects.toThrow(/would lose your edit/);

  await k.kubectl('delete crd gateways.gateway.networking.k8s.io');
  await hasUrls('shop', undefined);
  await expect.poll(ownRoutes).toEqual([]);
});

test('a change between ingressClass and gateway keeps each name with its holder, and a second Gateway ends none', async () => {
  await Promise.all([installTraefikClass(k), installGatewayApi(k, { TLSRoute: ['v1alpha2'] }), k.namespace('red')]);
  await k.apply(gatewayOf([listener.web(), listener.passthrough()]));
  await start();
  await k.create(service('shop', [80], { namespace: 'red' }));
  await hasUrls('red/shop', '80/TCP=http://shop.example.org');
  await k.create(service('shop', [80, 443]));
  const both = '80/TCP=http://shop-default.example.org,443/TCP=https://shop-default.example.org';
  await hasUrls('shop', both);

  await k.configure(withNames({ gateway: GATEWAY }));
  for (const namespace of ['default', 'red']) await answerRoute(k, 'HTTPRoute', `${namespace}/shop-outside`);
  await answerRoute(k, 'TLSRoute', 'default/shop-outside', { version: 'v1alpha2' });
  await Promise.all([hasUrls('shop', both), hasUrls('red/shop', '80/TCP=http://shop.example.org')]);
  await expect.poll(() => ownRoutes('v1alpha2')).toEqual(['httproute', 'httproute', 'tlsroute']);

  await k.configure(withNames({ ingressClass: 'traefik' }));
  await expect.poll(() => ownRoutes('v1alpha2')).toEqual(['ingress', 'ingress']);
  await Promise.all([hasUrls('shop', both), hasUrls('red/shop', '80/TCP=http://shop.example.org')]);

  await k.kubectlOk('delete ingressclass traefik');
  await k.configure(withNames());
  await answerRoute(k, 'HTTPRoute', 'red/shop-outside');
  await k.apply(gatewayOf([listener.web()], 'red/mine'));
  await k.repair();
  expect(await urlsOn('red/shop')).toBe('80/TCP=http://shop.example.org');
  const planned = await k.cliJson('plan -f -', stringify(service('blog', [80])));
  expect(JSON.stringify(planned)).toContain('http://blog.example.org');
});

test("a Gateway's own Service keeps its addresses, the Gateway hears of a move, and Cilium's is never shown as served", async () => {
  await Promise.all([installGatewayApi(k), k.namespace('network')]);
  await k.apply(
    gatewayOf([{ ...listener.web(), port: 80 }], 'network/internal', {}),
    gatewayOf([], 'network/external', {}),
  );
  await k.run(withNames({ gateway: 'network/internal/web' }), [], { env: await k.grantRbac() });
  const ofEnvoy = (name) =>
    service(`envoy-${name}`, [80], {
      labels: {
        'gateway.envoyproxy.io/owning-gateway-name': name,
        'gateway.envoyproxy.io/owning-gateway-namespace': 'network',
      },
    });
  for (const object of [ofEnvoy('internal'), ofEnvoy('external'), service('shop')]) await k.create(object);
  await answerRoute(k, 'HTTPRoute', 'default/shop-outside');
  await hasUrls('shop', '80/TCP=http://shop.example.org');
  await k.told('network/external', /PortMoved: its Service default\/envoy-external: 80\/TCP is served on port 20000/);
  expect([await urlsOn('envoy-external'), await k.events('network/internal')]).toEqual([undefined, []]);

  const ofCilium = service('cilium-gateway-web', [8080], { selector: undefined });
  ofCilium.metadata.ownerReferences = [
    { apiVersion: 'gateway.networking.k8s.io/v1', kind: 'Gateway', name: 'web', uid: '1' },
  ];
  expect((await k.create(ofCilium)).warnings).toContain('dummy endpoint');
  await k.told('cilium-gateway-web', /dummy endpoint/);
  expect([ingress(await k.get('cilium-gateway-web')), (await k.cli('explain cilium-gateway-web')).code]).toEqual([
    [],
    1,
  ]);
});

test('functions with no watch route through a Gateway, and ask for the .local hosts of other routes', async () => {
  await installGatewayApi(k);
  await k.apply(gatewayOf([listener.web()]));
  await k.configure(withNames({ domain: 'local' }));
  const { url } = await k.framework('status-sync', { env: await k.grantRbac() });
  const send = async (kind, name, namespace = 'default') => {
    // A function trusts what it has read for two seconds.
    await sleep(2100);
    const apiVersion = kind === 'Service' ? 'v1' : 'gateway.networking.k8s.io/v1';
    const event = { ...knativeEvent('update', name), body: JSON.stringify({ apiVersion, kind, namespace, name }) };
    expect((await fetch(url, event)).ok).toBe(true);
  };
  await k.create(traefikService());
  await send('Service', 'traefik', 'kube-system');
  await k.create(service('shop'));
  await k.apply(httpRouteOf('default/grafana', 'grafana.local', 'grafana'));
  await send('Gateway', 'traefik-gateway', 'kube-system');
  await send('Service', 'shop');
  expect([await urlsOn('shop'), await routeNames()]).toEqual([undefined, []]);
  for (const name of ['shop-outside', 'grafana']) {
    await answerRoute(k, 'HTTPRoute', `default/${name}`);
    await send('HTTPRoute', name);
  }
  expect([await urlsOn('shop'), await routeNames()]).toEqual(['80/TCP=http://shop.local', ['grafana.local']]);
});

test('2,000 routes of others, and some that are huge or odd, stop no name and leave a replica under 160 MB', async () => {
  await Promise.all([installGatewayApi(k), installTraefikClass(k)]);
  await k.kubectlOk('delete ingressclass traefik');
  await k.apply(gatewayOf([listener.web()]));
  const replica = await start(withNames({ domain: 'local' }), asInPod());
  await Promise.all(numbers(0, 11).map((index) => k.namespace(`apps-${index}`)));
  const create = (route) => () => k.api.create(pathOf(route.kind, route.metadata.namespace), route);
  const odd = (name, spec, kind = 'IngressRoute') => ({ ...routeOf(kind, `apps-10/${name}`, 'x', 'x'), spec });
  await new PQueue({ concurrency: 8 }).addAll([
    ...numbers(0, 2000).map((index) =>
      create(
        routeOf(
          ['Ingress', 'HTTPRoute', 'IngressRoute'][index % 3],
          `apps-${index % 10}/r${index}`,
          `r${index}.local`,
          `r${index}`,
        ),
      ),
    ),
    create(odd('pattern', { routes: [{ match: 'HostRegexp(`^(a+)+\\.local$`)' }] })),
    create(odd('shapeless', { routes: 7, hostnames: { a: 1 }, parentRefs: [null, 'x', { name: {} }] }, 'HTTPRoute')),
    ...numbers(0, 20).map((index) =>
      create(
        odd(`huge-${index}`, {
          routes: [{ match: `PathPrefix(\`/${'x'.repeat(1_000_000)}\`) && Host(\`huge-${index}.local\`)` }],
        }),
      ),
    ),
  ]);
  await k.create(service('shop'));
  await answerRoute(k, 'HTTPRoute', 'default/shop-outside');
  await hasUrls('shop', '80/TCP=http://shop.local');
  // No Gateway has accepted the HTTPRoutes.
  await expect.poll(routeNames, { interval: 500 }).toHaveLength(1333 + 20);
  expect(replica.peakMegabytes()).toBeLessThan(160);

  await k.configure(withNames({ domain: 'local', ownRoutes: false }));
  await expect.poll(routeNames).toEqual([]);
});

test('without hostNames no route, class or Gateway is read or watched', async () => {
  await installGatewayApi(k);
  const relay = await k.relay();
  const { token } = JSON.parse(readFileSync((await k.grantRbac()).KUBECONFIG, 'utf8')).users[0].user;
  const env = { KUBECONFIG: k.kubeconfigFor(relay.port, token) };
  const replica = await k.run(onePool(), ['--sweep-seconds=1'], { env });
  await k.create(service('shop'));
  await k.served('shop');
  await k.swept(replica);
  expect(
    relay.calls.map(({ url }) => url).filter((url) => /gateway|traefik|ingress|route-names|customresource/.test(url)),
  ).toEqual([]);
  expect(relay.calls.some(({ watch }) => watch)).toBe(true);
});
