import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { connect } from 'node:tls';
import { expect, test } from 'vitest';
import { REFUSAL, startCertManager } from '../support/cert-manager.js';
import { startDnsServer } from '../support/dns-server.js';
import { applyForTest, asking, ingressClaiming, routes } from '../support/ingress.js';
import { service } from '../support/services.js';
import { NODE, withInstallableLab } from './lab/lab.js';
import { deployWebApp, page, startTraefik } from './lab/web.js';

const k = withInstallableLab();

const DOMAIN = 'home.example.org';
const SHOP = `shop.${DOMAIN}`;
const HTTP = [{ name: 'http', port: 80, targetPort: 8080 }];

const configure = (keys) => k.configure({ pools: [{ hostNames: { domain: DOMAIN, namespaces: ['*'], ...keys } }] });
const urlsOn = async (name) => (await k.get(name)).metadata.annotations?.['portlease.dev/assigned-urls'];
const serves = (body, name, ...rest) =>
  expect.poll(() => page(NODE, name, ...rest), { message: name, interval: 300 }).toMatch(body);
const probe = (name) => k.cliWith({ hosts: [`${NODE} ${name}.${DOMAIN}`] }, `probe ${name}`);

async function serialNumberOf(servername, ca) {
  const socket = connect({ host: NODE, port: 443, servername, ca });
  await once(socket, 'secureConnect');
  const { serialNumber } = socket.getPeerCertificate();
  socket.destroy();
  return serialNumber;
}

test('a plain HTTP app gets a certificate that lasts, and then a login that nothing gets around', async () => {
  await Promise.all([deployWebApp(k, 'shop'), deployWebApp(k, 'solver'), k.install()]);
  await startTraefik(k);
  await applyForTest(k, service('solver', HTTP, { type: 'ClusterIP' }));
  const duringChallenges = [];
  const manager = await startCertManager(k, async (host, path) => {
    while ((await page(NODE, host, undefined, { path })) !== 'solver');
    await k.repair();
    duringChallenges.push(await page(NODE, host));
  });

  // Another of the controller's routes is public, so only a Service that asks gets a name.
  await k.apply(ingressClaiming('blog', 'blog.example.org'));
  await startDnsServer((name) => (name === 'blog.example.org' ? '203.0.113.7' : undefined));
  await k.create(service('unasked', HTTP, { selector: { app: 'shop' } }));
  const installed = await k.cli(`install --host-names ${DOMAIN} --cluster-issuer fails`);
  expect(installed.stderr).toContain('hostNames.automatic: false');
  const chart = service('shop', HTTP, asking('true'));
  await k.create(chart);
  await serves('shop', SHOP);
  expect(await routes(k)).toEqual(['default/blog blog.example.org', `default/shop-outside ${SHOP}`]);
  await k.delete('unasked');

  await k.told('shop', new RegExp(REFUSAL));
  expect(await urlsOn('shop')).toBe(`80/TCP=http://${SHOP}`);
  expect((await k.cli('explain shop')).stdout).toContain(REFUSAL);
  expect(await probe('shop')).toMatchObject({ code: 0, stdout: expect.stringContaining(REFUSAL) });

  await configure({ clusterIssuer: 'works' });
  await expect.poll(() => urlsOn('shop')).toBe(`80/TCP=https://${SHOP}`);
  await serves('shop', SHOP, manager.ca);
  expect(await probe('shop')).toMatchObject({
    code: 0,
    stdout: expect.stringContaining(`https://${SHOP} answers 200`),
  });

  const first = await serialNumberOf(SHOP, manager.ca);
  manager.renew();
  await expect.poll(() => serialNumberOf(SHOP, manager.ca), { interval: 300 }).not.toBe(first);
  expect(duringChallenges).toEqual(['shop', 'shop']);
  expect(await urlsOn('shop')).toBe(`80/TCP=https://${SHOP}`);

  await k.kubectlOk('replace --force -f -', chart);
  await expect.poll(() => urlsOn('shop')).toBe(`80/TCP=https://${SHOP}`);
  await serves('shop', SHOP, manager.ca);
  expect(manager.issued).toEqual([SHOP, SHOP]);

  // Each of these would be a way around a login: its own annotation, and its own TLS.
  const middlewares = 'traefik.ingress.kubernetes.io/router.middlewares';
  const selector = { app: 'shop' };
  const TLS = [{ name: 'https', port: 443, targetPort: 8443 }];
  const anyCertificate = { rejectUnauthorized: false };
  await k.create(service('both', [...HTTP, ...TLS], { selector, ...asking('both', { [middlewares]: '' }) }));
  await k.create(service('tls', TLS, { selector, ...asking('tls') }));
  for (const name of ['both', 'tls']) await serves('shop', `${name}.${DOMAIN}`, manager.ca, anyCertificate);

  const users = `anna:{SHA}${createHash('sha1').update('secret').digest('base64')}`;
  await applyForTest(
    k,
    { apiVersion: 'v1', kind: 'Secret', metadata: { name: 'users' }, stringData: { users } },
    {
      apiVersion: 'traefik.io/v1alpha1',
      kind: 'Middleware',
      metadata: { name: 'login' },
      spec: { basicAuth: { secret: 'users' } },
    },
  );
  await configure({ clusterIssuer: 'works', routeAnnotations: { [middlewares]: 'default-login@kubernetescrd' } });
  for (const name of [SHOP, `both.${DOMAIN}`])
    for (const ca of [undefined, manager.ca]) {
      await serves('401 Unauthorized', name, ca);
      await serves('shop', name, ca, { auth: 'anna:secret' });
    }
  for (const ca of [undefined, manager.ca]) await serves('404', `tls.${DOMAIN}`, ca, anyCertificate);
  expect(await probe('shop')).toMatchObject({
    code: 0,
    stdout: expect.stringContaining(`https://${SHOP} answers 401`),
  });
});
