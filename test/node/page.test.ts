import { expect, test } from 'vitest';
import { openTab } from '../support/browser.js';
import { NAMESPACE } from '../support/client.js';
import { succeed } from '../support/processes.js';
import { assigned } from '../support/services.js';
import { LAN, NODE, withInstallableLab } from './lab/lab.js';
import { mappedPorts, restartRouter, WAN } from './lab/router.js';
import { deployWebApp, mdnsClient, page, startTraefik } from './lab/web.js';

const k = withInstallableLab();

const PAGE = `${NAMESPACE}/portlease-page`;
const TITLE = 'What is here';
const PUBLIC = '203.0.113.10';

const onPort = (address) => page(address, address, undefined, { port: 8480 });
const answers = (read, body) => expect.poll(read, { interval: 300, timeout: 60_000 }).toMatch(body);
const fromWan = (...args) =>
  succeed([
    'ip',
    'netns',
    'exec',
    `${process.env.LAB_NAME}-wan`,
    'curl',
    '-s',
    '--noproxy',
    '*',
    '-m2',
    ...args,
    '-w',
    ' ',
  ]).catch(() => 'closed');

test('a second host opens http://portlease.local and follows a link, and nobody outside can', async () => {
  expect(LAN, 'run this with LAB_LAN=192.168.77').toBe('192.168.77');
  const [shop] = await Promise.all([deployWebApp(k, 'shop'), k.install(), restartRouter(k, 'PCP')]);
  await startTraefik(k);
  await k.create({ ...shop.chart, spec: { ...shop.chart.spec, ports: shop.chart.spec.ports.slice(0, 1) } });
  const installed = await k.cli('install --host-names --page');
  expect(installed, installed.stderr).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('http://portlease.local'),
  });

  const mdns = mdnsClient();
  for (const name of ['portlease.local', 'shop.local']) await expect.poll(() => mdns.resolve(name)).toEqual([NODE]);
  await answers(() => page(NODE, 'portlease.local'), 'shop.local');
  await answers(() => page(NODE, 'shop.local'), 'shop');
  const tab = await openTab({ 'portlease.local': NODE, 'shop.local': NODE });
  await tab.goto('http://portlease.local');
  await tab.getByRole('link', { name: 'shop' }).click();
  await tab.waitForURL('http://shop.local/');
  expect(await tab.textContent('body')).toBe('shop');
  expect((await k.get(PAGE)).spec.ports[0].nodePort).toBeUndefined();

  // The router maps only ports from 1024, so the controller gets a second Service.
  const hostNames = { domain: 'local', namespaces: ['*'] };
  await k.configure({ pools: [{ hostNames, router: { namespaces: ['*'] } }] });
  await k.kubectlOk(
    '-n kube-system expose deployment traefik --name=front --type=LoadBalancer --port=8080 --target-port=8000',
  );
  await k.served('kube-system/front');
  expect(await k.cli(`share ${PAGE} --yes`)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('it must stay private'),
  });
  await k.edit(PAGE, {
    metadata: { annotations: { 'portlease.dev/router': 'true', 'portlease.dev/host': 'portlease' } },
  });
  expect(await k.cli('share kube-system/front --yes')).toMatchObject({ code: 0 });
  await answers(() => fromWan('-H', 'Host: portlease.local', `http://${WAN}:8080`), '404 page not found');
  expect(await mappedPorts()).toEqual([8080]);
  expect(await fromWan(`http://${WAN}:8480`)).toBe('closed');
  expect(await onPort(NODE)).toContain('Open to the Internet');

  expect(await k.cli('share kube-system/front --stop')).toMatchObject({ code: 0 });
  await answers(() => page(NODE, 'portlease.local'), TITLE);

  // As on a cloud's machine, whose public address is a NAT to its private one.
  await k.giveExternalIp(PUBLIC, { behindNat: true });
  await k.told(PAGE, /it must stay private, and the Internet may reach every address/);
  await answers(() => onPort(PUBLIC), 'ECONNREFUSED');
  await answers(() => page(PUBLIC, 'portlease.local'), '404');
  expect(await page(PUBLIC, 'shop.local')).toBe('shop');
  expect(assigned(await k.get(PAGE))).toBe('8480/TCP=8480');
});
