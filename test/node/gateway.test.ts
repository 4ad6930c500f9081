import { expect, test } from 'vitest';
import { selfSigned } from '../../server/certificate.js';
import { pathOf } from '../../shared/kube/paths.js';
import { NAMESPACE } from '../support/client.js';
import { checkSchema, GATEWAY, gatewayOf, httpRouteOf, installGatewayApi, listener } from '../support/gateway.js';
import { applyForTest, routeOf } from '../support/ingress.js';
import { ingress, service } from '../support/services.js';
import { NODE, withInstallableLab } from './lab/lab.js';
import { deployWebApp, mdnsClient, page, startAvahi, startTraefik } from './lab/web.js';

const k = withInstallableLab();

const serves = (name, body, ca = undefined) =>
  expect.poll(() => page(NODE, name, ca), { message: name, interval: 200 }).toBe(body);
const urlsOf = async (name) => (await k.get(name)).metadata.annotations['portlease.dev/assigned-urls'];
const plainWeb = (name, options = {}) => service(name, [{ name: 'http', port: 80, targetPort: 8080 }], options);

test('with a Gateway and no IngressClass, web apps answer by name, and so do the routes that people wrote', async () => {
  await installGatewayApi(k);
  await k.apply(gatewayOf([listener.web('Same')]));
  const [shop, blog] = await Promise.all([deployWebApp(k, 'shop'), deployWebApp(k, 'blog'), k.install()]);
  await startTraefik(k, undefined, ['--providers.kubernetesGateway']);
  await k.kubectl('delete ingressclass traefik');
  await k.create(plainWeb('shop'));
  const mdns = mdnsClient();

  // The chart's listener admits only its own namespace.
  const change =
    /listener web of kube-system\/traefik-gateway admits only its own namespace \(NotAllowedByListeners\)[\s\S]*allowedRoutes.namespaces.from to All/;
  expect((await k.cli('install --host-names')).stdout).toMatch(change);
  expect((await k.api.get(pathOf('ConfigMap', NAMESPACE, 'portlease-config'))).data['config.yaml']).toContain(
    `gateway: ${GATEWAY}`,
  );
  expect([await urlsOf('shop'), ingress(await k.get('shop'))[0].ip]).toEqual([undefined, NODE]);
  expect((await k.cli('explain shop')).stdout).toMatch(change);
  expect(await k.cli('probe shop')).toMatchObject({ code: 1, stdout: expect.stringMatching(change) });

  // Under a selector it is Traefik that refuses, and a label on the namespace is all that it takes.
  const selected = { allowedRoutes: { namespaces: { from: 'Selector', selector: { matchLabels: { web: 'yes' } } } } };
  await k.apply(gatewayOf([listener.web('All', selected)]));
  await k.told('shop', /does not select this namespace \(NotAllowedByListeners\)/);
  expect(await urlsOf('shop')).toBeUndefined();

  await k.apply(gatewayOf([listener.web(), listener.passthrough()]));
  await serves('shop.local', 'shop');
  await expect.poll(async () => ingress(await k.get('shop'))[0].hostname).toBe('shop.local');
  expect(await k.cli('probe shop')).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('http://shop.local answers 200'),
  });

  await k.create(blog.chart);
  await Promise.all([serves('blog.local', 'blog'), serves('blog.local', 'blog', blog.cert)]);
  await expect.poll(() => urlsOf('blog')).toBe('80/TCP=http://blog.local,443/TCP=https://blog.local');
  for (const kind of ['HTTPRoute', 'TLSRoute']) checkSchema(await k.api.get(pathOf(kind, 'default', 'blog-outside')));

  // The hosts of other people's routes.
  await k.namespace('unlisted');
  await k.configure({ pools: [{ hostNames: { namespaces: ['default'] } }] });
  await startAvahi(k, 'printer');
  await applyForTest(k, { ...plainWeb('inner', { type: 'ClusterIP', selector: { app: 'a' } }) });
  const ofOther = routeOf('Ingress', 'default/of-other', 'of-other.local', 'inner');
  ofOther.spec.ingressClassName = 'nginx';
  await applyForTest(
    k,
    ofOther,
    httpRouteOf('default/elsewhere', 'elsewhere.local', 'inner', 'default/missing'),
    routeOf('Ingress', 'unlisted/stranger', 'stranger.local', 'inner'),
    routeOf('Ingress', 'default/printer', 'printer.local', 'inner'),
  );
  for (const route of [
    routeOf('Ingress', 'default/one', 'one.local', 'inner'),
    httpRouteOf('default/two', 'two.local', 'inner'),
    routeOf('IngressRoute', 'default/three', 'three.local', 'inner'),
  ]) {
    const name = `${route.metadata.name}.local`;
    await k.apply(route);
    await expect.poll(() => mdns.heardOf(name), { message: name, timeout: 3000, interval: 100 }).toEqual([NODE]);
    if (route.kind === 'HTTPRoute') {
      expect((await k.cli('list')).stdout).toMatch(/two.local +192.0.2.10 +HTTPRoute default\/two +answered/);
      expect((await k.cli('probe two.local')).stdout).toMatch(/ok +name +two.local resolves to 192.0.2.10/);
    }
    await k.kubectl('delete -f -', route);
    await expect.poll(() => mdns.saidGoodbye(name), { message: name, timeout: 5000 }).toBe(true);
    expect(await mdns.resolve(name)).toEqual([]);
  }
  for (const name of ['of-other', 'elsewhere', 'stranger'])
    expect(await mdns.resolve(`${name}.local`), name).toEqual([]);
  expect(await mdns.resolve('printer.local')).not.toContain(NODE);
  expect((await k.cli('list')).stdout).toMatch(/printer.local .* another device has it/);

  // A plain HTTP app, under a listener's wildcard certificate.
  const { cert, key } = await selfSigned(['*.home.example.org']);
  await applyForTest(k, {
    ...{ apiVersion: 'v1', kind: 'Secret', type: 'kubernetes.io/tls' },
    metadata: { name: 'wildcard', namespace: 'kube-system' },
    stringData: { 'tls.crt': cert, 'tls.key': key },
  });
  await k.apply(gatewayOf([listener.web(), listener.secure('*.home.example.org')]));
  await k.configure({ pools: [{ hostNames: { namespaces: ['*'], domain: 'home.example.org' } }] });
  await expect.poll(() => urlsOf('shop')).toBe('80/TCP=https://shop.home.example.org');
  await Promise.all([serves('shop.home.example.org', 'shop', cert), serves('shop.home.example.org', 'shop')]);
  expect(await page(NODE, 'shop.home.example.org', shop.cert)).not.toBe('shop');

  expect((await k.kubectl(`-n ${NAMESPACE} logs -l app.kubernetes.io/name=portlease --tail=-1`)).stdout).not.toMatch(
    /forbidden/i,
  );
  expect(await k.cli('uninstall --yes')).toMatchObject({ code: 0 });
  expect((await k.kubectl('get httproutes,tlsroutes -A -l portlease.dev/published -o name')).stdout).toBe('');
});
