import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { MERGE, NAMESPACE } from '../support/client.js';
import { installDnsCrd, recordsOf } from '../support/dns-endpoints.js';
import {
  applyForTest,
  asking,
  crdOf,
  HELM_LABELS,
  installTraefikClass,
  ROUTE_KINDS,
  routeOf,
  traefikService,
} from '../support/ingress.js';
import { ingress, knativeEvent, portsOf, service } from '../support/services.js';
import { ADDRESS, onePool, withCluster } from '../support/test-cluster.js';

let k;
withCluster(
  (cluster) => {
    k = cluster;
  },
  () => [],
);

const DOMAIN = 'example.org';
const withNames = (hostNames = {}, pool = {}) =>
  onePool({ hostNames: { domain: DOMAIN, namespaces: ['*'], ...hostNames }, ...pool });
const urlsOn = async (name) => (await k.get(name)).metadata.annotations?.['portlease.dev/assigned-urls'];
const hasName = (key, name) => expect.poll(() => urlsOn(key), { message: key }).toBe(name && `80/TCP=http://${name}`);
const ownRoutes = async (resource = 'ingresses') =>
  JSON.parse((await k.kubectl(`get ${resource} -A -l portlease.dev/published -o json`)).stdout).items;
const hosts = async () => (await ownRoutes()).map(({ spec }) => spec.rules[0].host);
const NAMES = pathOf('ConfigMap', NAMESPACE, 'portlease-names');

async function startController() {
  await installTraefikClass(k);
  await k.create(traefikService());
}

async function start(config = withNames()) {
  await startController();
  const replica = await k.run(config, [], { env: await k.grantRbac() });
  await k.served('kube-system/traefik');
  return replica;
}

function traefikDeployment(namespace, labels, ...args) {
  const template = {
    metadata: { labels },
    spec: { containers: [{ name: 'traefik', image: 'none', args: ['--providers.kubernetescrd', ...args] }] },
  };
  return {
    apiVersion: 'apps/v1',
    kind: 'Deployment',
    metadata: { name: 'traefik', namespace },
    spec: { selector: { matchLabels: labels }, template },
  };
}

const classOf = (name, controller, metadata = {}) => ({
  apiVersion: 'networking.k8s.io/v1',
  kind: 'IngressClass',
  metadata: { name, ...metadata },
  spec: { controller },
});

test('an app with a route of its own, of any kind, loses its automatic name and gets no second one', async () => {
  await start();
  // These come while portlease runs.
  await applyForTest(k, ...ROUTE_KINDS.slice(1, 4).map((kind) => crdOf('gateway.networking.k8s.io', 'v1', kind)));
  await k.create(service('shop'));
  for (const kind of ROUTE_KINDS) {
    await hasName('shop', 'shop.example.org');
    const route = routeOf(kind, 'default/login', 'login.example.net', 'shop');
    await k.apply(route);
    // Well before the next sweep.
    await expect.poll(hosts, { message: kind, timeout: 10_000 }).toEqual([]);
    await k.told('shop', new RegExp(`since the ${kind} default/login leads to it`));
    await k.kubectl('delete -f -', route);
  }

  await k.apply(routeOf('Ingress', 'default/blog', 'blog.example.org', 'blog'));
  await k.create(service('wiki-inside', [80], { type: 'ClusterIP', selector: { app: 'wiki' } }));
  await k.apply(routeOf('Ingress', 'default/wiki', 'docs.example.org', 'wiki-inside'));
  for (const name of ['blog', 'wiki']) {
    expect((await k.create(service(name))).warnings).not.toContain('http://');
    await k.told(name, /NoHostName: .*may have a login/);
  }
  expect(await hosts()).toEqual(['shop.example.org']);
});

test('a function with no watch sees the same routes', async () => {
  await startController();
  await k.configure(withNames());
  const { url } = await k.serve(['--no-watch'], { tls: [], env: await k.grantRbac() });
  await k.create(service('shop'));
  for (const about of [['traefik', 'kube-system'], ['shop']])
    await fetch(`${url}/status-sync`, knativeEvent('add', ...about));
  expect(await hosts()).toEqual(['shop.example.org']);
  const route = routeOf('IngressRoute', 'default/login', 'shop.example.org', 'shop');
  await k.apply(route);
  await fetch(`${url}/status-sync`, { ...knativeEvent('add', 'login'), body: JSON.stringify(route) });
  expect(await hosts()).toEqual([]);
});

test('the annotation: words for no, named ports, TLS ports, an only port and another type of Service', async () => {
  await start();
  const tcp = (name, port) => ({ name, port });
  const cases = [
    [service('a', [80], asking('off')), undefined],
    [service('b', [8096, 443], asking('8096=b')), '8096/TCP=http://b.example.org'],
    [
      service('c', [tcp('http', 81), tcp('https', 444)], asking('http=c, https=c')),
      '81/TCP=http://c.example.org,444/TCP=https://c.example.org',
    ],
    [service('d', [tcp('https-gui', 8443)], asking('8443=d')), '8443/TCP=https://d.example.org'],
    [service('e', [8097], asking('e')), '8097/TCP=http://e.example.org'],
  ];
  for (const [object] of cases) await k.create(object).then(() => k.served(object.metadata.name));
  await expect
    .poll(() => Promise.all(cases.map(([{ metadata }]) => urlsOn(metadata.name))))
    .toEqual(cases.map(([, urls]) => urls));
  expect((await k.create(service('f', [80], { type: 'ClusterIP', ...asking('f') }))).warnings).toContain(
    'portlease.dev/host does nothing on a ClusterIP Service',
  );
});

test("a mapping for a second Service of the controller's pods ends automatic names first", async () => {
  await k.node('node', [ADDRESS]);
  await applyForTest(k, traefikDeployment('kube-system', { app: 'traefik', tier: 'edge' }));
  await start(withNames({}, { router: { namespaces: ['*'] } }));
  await k.create(service('shop'));
  await k.create(service('blog', [80], asking('blog')));
  await Promise.all([hasName('shop', 'shop.example.org'), hasName('blog', 'blog.example.org')]);
  const relay = await k.relay();
  await k.stopAll();
  await k.run(null, [], {
    env: {
      KUBECONFIG: k.kubeconfigFor(
        relay.port,
        JSON.parse(readFileSync((await k.grantRbac()).KUBECONFIG, 'utf8')).users[0].user.token,
      ),
    },
  });
  const deletion = relay.stall(({ method, url }) => method === 'DELETE' && url.includes('/ingresses/'));
  await k.create(
    service('second', [8000], {
      namespace: 'kube-system',
      selector: { tier: 'edge' },
      annotations: { 'portlease.dev/router': 'true' },
    }),
  );
  const requests = () =>
    k.api.list(pathOf('ConfigMap', NAMESPACE), { query: { labelSelector: 'portlease.dev/router-request' } });
  await expect.poll(deletion.reached).toBe(true);
  await k.served('kube-system/second');
  // A request would be written after the status. The next reconcile of a Service begins only when the last has ended.
  await k.edit('kube-system/second', { spec: { ports: portsOf([8000, 8001]) } });
  await k.shows('kube-system/second', [8000, 8001]);
  expect(await requests()).toEqual([]);
  deletion.release();
  await expect.poll(requests).toHaveLength(1);
  expect(await hosts()).toEqual(['blog.example.org']);
});

test('a .local name is not routed through a public controller, even if it was asked for', async () => {
  await start(withNames({ domain: 'local' }));
  await k.create(service('app', [80], asking('photos')));
  await hasName('app', 'photos.local');
  await k.edit('kube-system/traefik', { metadata: { annotations: { 'portlease.dev/router': 'true' } } });
  await k.told(
    'app',
    /photos.local is not routed, since kube-system\/traefik is open to the Internet.*a controller of their own/,
  );
  await expect.poll(hosts).toEqual([]);
});

test("another controller's Service gets no name, and a second class takes none away", async () => {
  await start();
  await k.create(service('shop'));
  await hasName('shop', 'shop.example.org');
  const labels = { 'app.kubernetes.io/name': 'edge', 'app.kubernetes.io/instance': 'edge' };
  await applyForTest(k, classOf('edge', 'example.org/edge', { labels }));
  await k.create(service('edge', [80], { labels }));
  await k.create(service('gateway', [80], { labels: { 'gateway.networking.k8s.io/gateway-name': 'gateway' } }));
  await k.create(service('blog'));
  await hasName('blog', 'blog.example.org');
  await k.kubectlOk('annotate ingressclass edge ingressclass.kubernetes.io/is-default-class=true');
  await k.repair();
  expect(await hosts()).toEqual(['blog.example.org', 'shop.example.org']);
  for (const name of ['edge', 'gateway']) expect(ingress(await k.get(name))).toMatchObject([{ ip: ADDRESS }]);
});

test('in a restore with the apps before the controller, each gets the name that it had', async () => {
  await k.namespace('red');
  await k.run(withNames(), [], { env: await k.grantRbac() });
  const restored = (namespace, outside, name) => {
    const annotations = {
      'portlease.dev/assigned-ports': `80/TCP=${outside}`,
      'portlease.dev/assigned-urls': `80/TCP=http://${name}`,
    };
    return service('shop', [80], { namespace, annotations });
  };
  await k.create(restored('default', 20000, 'shop-default.example.org'));
  await k.create(restored('red', 20001, 'shop.example.org'));
  await Promise.all([k.served('shop'), k.served('red/shop')]);
  await k.repair();
  await startController();
  await Promise.all([hasName('shop', 'shop-default.example.org'), hasName('red/shop', 'shop.example.org')]);
});

test('an old copy of the record of names takes no name that is serving, and no SRV record', async () => {
  await installDnsCrd(k);
  await k.namespace('red');
  await start(withNames({}, { srvDomains: ['games.example.net'] }));
  const srv = { annotations: { 'portlease.dev/srv': '25565=_minecraft._tcp.mc.games.example.net' } };
  for (const namespace of ['default', 'red']) {
    await k.create(service('shop', [80], { namespace }));
    await k.create(service('game', [25565], { namespace, ...srv }));
    await Promise.all([k.served(`${namespace}/shop`), k.served(`${namespace}/game`)]);
  }
  await hasName('red/shop', 'shop-red.example.org');
  const uids = async () =>
    (await ownRoutes('ingresses,dnsendpoints')).map(({ metadata, spec }) => [metadata.uid, spec]);
  await expect.poll(() => recordsOf(k, 'game')).toHaveLength(2);
  const before = await uids();
  const old = [
    ['shop.example.org', 'shop'],
    ['_minecraft._tcp.mc.games.example.net', 'game'],
    ['mc.games.example.net', 'game'],
  ].map(([name, holder]) => ({ name, holder: `red/${holder}` }));
  await k.api.call('PATCH', NAMES, { body: { data: { 'names.v1.json': JSON.stringify(old) } }, contentType: MERGE });
  await expect.poll(async () => (await k.cliJson('repair')).repairs).toEqual([]);
  expect(await uids()).toEqual(before);
});

test('an operator that writes its own set of annotations changes nothing', async () => {
  await start();
  await k.create(service('shop', [80], { annotations: { own: 'yes' } }));
  await hasName('shop', 'shop.example.org');
  const stored = await k.get('shop');
  const body = { ...stored, metadata: { ...stored.metadata, annotations: { own: 'yes' } } };
  const { metadata } = await k.api.call('PUT', pathOf('Service', 'default', 'shop'), { body });
  expect(metadata.annotations).toEqual(stored.metadata.annotations);
});

test('beside a second Traefik, a TLS route is written only with a class that the other ignores', async () => {
  await k.namespace('edge');
  const labels = { 'app.kubernetes.io/name': 'traefik', 'app.kubernetes.io/instance': 'edge' };
  const own = (...args) => traefikDeployment('kube-system', { ...HELM_LABELS, app: 'traefik' }, ...args);
  await applyForTest(
    k,
    classOf('edge', 'traefik.io/ingress-controller', {
      labels,
      annotations: { 'meta.helm.sh/release-namespace': 'edge' },
    }),
    traefikDeployment('edge', labels),
    own(),
  );
  await start(withNames({ ingressClass: 'traefik' }));
  await k.create(service('shop', [80, 443]));
  await hasName('shop', 'shop.example.org');
  expect(await ownRoutes('ingressroutetcps')).toEqual([]);

  await k.apply(own('--providers.kubernetescrd.ingressClass=private'));
  await k.repair();
  await k.configure(withNames({ ingressClass: 'traefik' }, { rememberFor: '1h' }));
  await expect
    .poll(() => ownRoutes('ingressroutetcps'))
    .toMatchObject([{ metadata: { annotations: { 'kubernetes.io/ingress.class': 'private' } } }]);
});

test("a freed name is held for its own pool's holdFor", async () => {
  await start({ pools: [withNames().pools[0], { name: 'slow', addresses: ['192.0.2.20'], holdFor: '30d' }] });
  await k.create(service('shop'));
  await hasName('shop', 'shop.example.org');
  await k.delete('shop');
  const heldUntil = async () => JSON.parse((await k.api.get(NAMES)).data['names.v1.json'])[0].heldUntil;
  await expect.poll(heldUntil).toBeLessThan(Date.now() + 120_000);
});

test("no message gives a URL whose route's name is someone else's", async () => {
  await k.apply(routeOf('Ingress', 'default/own-outside', 'mine.example.net', 'other'));
  await start();
  const { warnings } = await k.create(service('own'));
  await k.told('own', /PortMoved/);
  await k.told('own', /the Ingress own-outside is not portlease's/);
  expect([warnings, ...(await k.events('own')), (await k.cli('explain own')).stdout].join()).not.toContain('http://');
});

test("an edit of portlease's route is refused, with the way to add a login", async () => {
  await start();
  await k.create(service('shop'));
  await hasName('shop', 'shop.example.org');
  const edit = (body) =>
    k.api
      .call('PATCH', pathOf('Ingress', 'default', 'shop-outside'), {
        body,
        contentType: MERGE,
        query: { dryRun: 'All' },
      })
      .then(
        () => 'accepted',
        ({ message }) => message,
      );
  await expect.poll(() => edit({ spec: { tls: [{ secretName: 'key' }] } })).toContain('write a route of your own');
  expect(
    await edit({ metadata: { annotations: { 'traefik.ingress.kubernetes.io/router.middlewares': 'login' } } }),
  ).toContain('hostNames.routeAnnotations');
  expect(await edit({ metadata: { labels: { team: 'web' }, finalizers: ['example.org/keep'] } })).toBe('accepted');
});
