import { once } from 'node:events';
import { get } from 'node:http';
import { join } from 'node:path';
import axe from 'axe-core';
import PQueue from 'p-queue';
import { expect, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { pageService } from '../../cli/installation/objects.js';
import { pathOf, servicePath } from '../../shared/kube/paths.js';
import { CHROMIUM, openTab } from '../support/browser.js';
import { MERGE, NAMESPACE } from '../support/client.js';
import { asking, ingressClaiming, installTraefikClass, routes, traefikService } from '../support/ingress.js';
import { reportAddresses } from '../support/node-reports.js';
import { HELM, ROOT, succeed } from '../support/processes.js';
import { annotated, ingress, numbers, service } from '../support/services.js';
import { onePool, withCluster } from '../support/test-cluster.js';

let k;
withCluster(
  (cluster) => {
    k = cluster;
  },
  () => [],
);

const HOME = '192.168.1.10';
const PAGE = `${NAMESPACE}/portlease-page`;
const NAMES = { hostNames: { domain: 'local', namespaces: ['*'] } };
const OTHERS = { loadBalancerClass: 'example.org/lb' };
const inBrowser = test.runIf(CHROMIUM);

async function start(pool = {}, options = {}) {
  const replica = await k.run(onePool({ addresses: [HOME], ...pool }), ['--page-port=0'], options);
  const port = Number((await replica.says(/"pagePort":(\d+)/))[1]);
  const url = `http://127.0.0.1:${port}`;
  const listing = async () => (await fetch(`${url}/services.json`)).json();
  await expect.poll(listing).toMatchObject({ isCurrent: true });
  return { replica, port, url, listing };
}

const setReady = (name, ready = true) => k.endpoints(name, [{ addresses: ['10.42.0.5'], conditions: { ready } }]);

async function addApp(name, ports, options = {}) {
  await Promise.all([
    k.create(service(name, ports, { allocateLoadBalancerNodePorts: false, ...options })),
    setReady(name),
  ]);
}

/** As portlease writes it. The Service is another load balancer's, and nothing here plays the router. */
function writePublicCondition(name, message) {
  const condition = {
    type: 'portlease.dev/Public',
    status: 'True',
    reason: 'Mapped',
    message,
    lastTransitionTime: '2027-01-01T00:00:00Z',
  };
  return k.api.call('PATCH', `${servicePath(`default/${name}`)}/status`, {
    body: { status: { conditions: [condition] } },
    contentType: MERGE,
  });
}

/** Has a replica serve only the page, so that a status stays as the test writes it. */
async function stopLeading(replica, options = {}) {
  await replica.stop();
  const spec = { holderIdentity: 'another', leaseDurationSeconds: 86_400, renewTime: null };
  await k.api.call('PATCH', pathOf('Lease', NAMESPACE, 'portlease'), { body: { spec }, contentType: MERGE });
  const follower = await k.serve(['--page-port=0'], options);
  const url = `http://127.0.0.1:${(await follower.says(/"pagePort":(\d+)/))[1]}`;
  await expect.poll(async () => (await fetch(`${url}/services.json`)).json()).toMatchObject({ isCurrent: true });
  return url;
}

/** A home with eight things in it. Returns the URL of its page. */
async function startHome() {
  await installTraefikClass(k);
  await k.create(traefikService());
  const { replica } = await start(NAMES);
  await k.served('kube-system/traefik');
  const http = (port) => ({ name: 'http', port });
  await addApp('photos', [80]);
  await addApp('jellyfin', [http(8096)], asking('tv'));
  await addApp('gitea', [http(3000), { name: 'ssh', port: 22 }], asking('http=git'));
  await addApp(
    'valheim',
    [{ name: 'game', port: 2456, protocol: 'UDP' }],
    annotated({ 'port-range': '2457-2458/UDP' }),
  );
  await addApp('wiki', [80]);
  await addApp('minecraft', [{ name: 'game', port: 25565 }], OTHERS);
  await k.writeStatus('minecraft', [{ ip: '192.168.1.200' }], 'metallb');
  await k.apply(ingressClaiming('grafana', 'grafana.local'));
  await Promise.all([setReady('grafana'), setReady('wiki', false)]);
  const metadata = { name: 'traefik', namespace: 'kube-system', labels: { 'kubernetes.io/service-name': 'traefik' } };
  await k.apply({
    apiVersion: 'discovery.k8s.io/v1',
    kind: 'EndpointSlice',
    metadata,
    addressType: 'IPv4',
    endpoints: [{ addresses: ['10.42.0.9'] }],
  });
  await k.repair();
  const url = await stopLeading(replica);
  await writePublicCondition('minecraft', '203.0.113.7: 25565/TCP until 2099-01-31T20:40:00.000Z from 198.51.100.7');
  await expect.poll(async () => (await fetch(url)).text()).toContain('203.0.113.7');
  return url;
}

const titles = (tab) => tab.locator('.card:visible h3').allTextContents();

/** In each width and scheme, nothing is wider than the window and the accessibility checker finds nothing. */
async function expectReadable(tab, label) {
  await tab.evaluate(axe.source);
  for (const [device, width, height] of [
    ['phone', 375, 760],
    ['desktop', 1200, 720],
  ])
    for (const colorScheme of ['light', 'dark']) {
      await Promise.all([tab.setViewportSize({ width, height }), tab.emulateMedia({ colorScheme })]);
      // To look at them, name a folder.
      if (process.env.SCREENSHOTS)
        await tab.screenshot({ path: join(process.env.SCREENSHOTS, `${label}-${device}-${colorScheme}.png`) });
      expect(await tab.evaluate('document.documentElement.scrollWidth')).toBeLessThanOrEqual(width);
      const { violations } = await tab.evaluate('axe.run({ resultTypes: ["violations"] })');
      expect(violations.map(({ id, nodes }) => `${id}: ${nodes[0].html}`)).toEqual([]);
    }
}

test('it lists web apps first, whoever serves them, and hides source ranges and lists of friends', async () => {
  const url = await startHome();
  await addApp('secret', [5000], { ...OTHERS, loadBalancerSourceRanges: ['10.0.0.0/8'] });
  await addApp('hidden', [5001], {
    ...OTHERS,
    annotations: { 'service.beta.kubernetes.io/load-balancer-source-ranges': '10.0.0.0/8' },
  });
  await addApp('waiting', [5002], OTHERS);
  const entry = (name, rest) => ({ namespace: 'default', name, state: 'up', urls: [], ports: [], ...rest });
  const tcp = (name, address) => ({ name, protocol: 'TCP', address });
  await expect
    .poll(async () => (await (await fetch(`${url}/services.json`)).json()).services)
    .toEqual([
      entry('gitea', { urls: ['http://git.local'], ports: [tcp('ssh', expect.stringMatching(/^192.168.1.10:200/))] }),
      entry('grafana', { urls: ['http://grafana.local'] }),
      entry('jellyfin', { urls: ['http://tv.local'] }),
      entry('photos', { urls: ['http://photos.local'] }),
      entry('wiki', { urls: ['http://wiki.local'], state: 'down' }),
      entry('minecraft', {
        ports: [tcp('game', '192.168.1.200:25565')],
        public: { ports: [tcp(undefined, '203.0.113.7:25565')], until: '2099-01-31T20:40:00.000Z', isForFriends: true },
      }),
      entry('traefik', {
        namespace: 'kube-system',
        ports: [tcp('web', `${HOME}:80`), tcp('websecure', `${HOME}:443`)],
      }),
      entry('valheim', {
        ports: [
          { name: 'game', protocol: 'UDP', address: `${HOME}:2456` },
          { protocol: 'UDP', address: `${HOME}:2457-2458` },
        ],
      }),
      entry('waiting', { state: 'pending' }),
    ]);
  expect(await (await fetch(url)).text()).not.toMatch(/198.51.100.7|secret|5001/);
});

inBrowser('the search, copying an address and the keyboard work over plain HTTP, and it reads well', async () => {
  const url = await startHome();
  // Away from loopback, the browser offers a plain HTTP page no clipboard API.
  const tab = await openTab({ [HOME]: '127.0.0.1' });
  const loaded = [];
  tab.on('request', (request) => loaded.push(request.url()));
  tab.on('console', (message) => loaded.push(message.text()));
  const origin = url.replace('127.0.0.1', HOME);
  await tab.goto(origin);
  expect(await tab.evaluate('isSecureContext')).toBe(false);
  expect(await tab.textContent('time')).toBe('31 Jan 2099, 21:40');
  expect(new Set(loaded)).toEqual(new Set([`${origin}/`]));
  await expectReadable(tab, '8');

  const search = tab.getByRole('searchbox');
  await search.fill('SSH git');
  expect(await titles(tab)).toEqual(['gitea']);
  await search.fill('nothing');
  expect(await tab.getByText('Nothing matches').isVisible()).toBe(true);
  await search.fill('25565');
  expect(await titles(tab)).toEqual(['minecraft']);

  await tab.keyboard.press('Tab');
  await tab.keyboard.press('Enter');
  expect(await tab.textContent('[role=status]')).toBe('Copied 192.168.1.200:25565');
  await search.fill('');
  await tab.keyboard.press('Control+V');
  expect(await search.inputValue()).toBe('192.168.1.200:25565');
});

inBrowser(
  'with no reload it shows that it is empty, a new Service, one that goes down, and what it has lost',
  async () => {
    const relay = await k.relay();
    const { url, replica } = await start({}, { env: relay.env });
    const tab = await openTab();
    await tab.goto(url);
    expect(await tab.getByText('Nothing is here yet').isVisible()).toBe(true);
    await expectReadable(tab, '0');

    await addApp('game', [7777]);
    await addApp('shop', [80]);
    await expect.poll(() => titles(tab)).toEqual(['shop', 'game']);
    await tab.getByRole('searchbox').fill('game');
    await tab.getByRole('button').focus();
    await setReady('game', false);
    await expect.poll(() => tab.locator('.card:visible').allInnerTexts()).toEqual([expect.stringContaining('Down')]);
    expect(await tab.evaluate('document.activeElement.textContent')).toBe(`${HOME}:7777`);

    relay.close();
    await expect.poll(() => tab.textContent('[role=alert]')).toContain("portlease can't reach the cluster");
    expect(await titles(tab)).toEqual(['game']);
    await expectReadable(tab, 'lost');
    await replica.stop();
    await expect.poll(() => tab.textContent('[role=alert]')).toContain("This page can't reach portlease");
  },
);

inBrowser('what users wrote stays text', async () => {
  const url = await stopLeading((await start()).replica);
  const hostile = `"'><img src=x onerror=alert(1)></script>`;
  const annotations = {
    'portlease.dev/host': hostile,
    'portlease.dev/assigned-urls': `80/TCP=javascript:alert(1),81/TCP=http://${hostile}`,
    'portlease.dev/assigned-ports': hostile,
    'portlease.dev/assigned-pool': hostile,
  };
  const long = 'w'.repeat(63);
  const ports = [
    { name: long, port: 80, appProtocol: 'javascript' },
    { name: 'b', port: 81 },
  ];
  await addApp(long, ports, { ...OTHERS, annotations, labels: { replica: 'none' } });
  await k.writeStatus(long, [{ hostname: `${long}.example.org` }], hostile);
  await writePublicCondition(long, `${hostile}: 80/TCP until ${hostile} from ${hostile}`);
  const tab = await openTab();
  const dialogs = [];
  tab.on('dialog', (dialog) => dialogs.push(dialog.message()));
  await tab.goto(url);
  await expect.poll(() => tab.locator('.public code').allTextContents()).toEqual([`${hostile}:80`]);
  await tab.reload();
  expect(await tab.locator('.public button').getAttribute('data-copy')).toBe(`${hostile}:80`);
  expect(await tab.locator('img').count()).toBe(0);
  expect(await tab.locator('a').evaluateAll((links) => links.map(({ href }) => href))).toEqual([
    `http://${long}.example.org/`,
  ]);
  await expectReadable(tab, 'hostile');
  await tab.getByRole('searchbox').fill(hostile);
  expect(await titles(tab)).toEqual([long]);
  expect(dialogs).toEqual([]);
});

inBrowser('with 200 Services it reads well, and a request costs no API call', async () => {
  const { replica, listing } = await start();
  const add = (index) => () => addApp(`app-${index}`, index % 2 ? [80] : [{ name: 'game', port: 7000 + index }]);
  await new PQueue({ concurrency: 8 }).addAll(numbers(0, 200).map(add));
  await expect
    .poll(async () => (await listing()).services.filter(({ state }) => state === 'up'), { timeout: 90_000 })
    .toHaveLength(200);
  const relay = await k.relay();
  const url = await stopLeading(replica, { env: relay.env });
  const tab = await openTab();
  const takeCalls = () => relay.calls.splice(0).flatMap(({ url }) => (/leases|watch=true/.test(url) ? [] : url));
  // A replica that has just started reads its config once more, within the 2 s between the page's looks at it.
  await expect.poll(takeCalls, { interval: 3000 }).toEqual([]);
  await tab.goto(url);
  for (const path of numbers(0, 50).flatMap(() => ['/', '/services.json'])) await (await fetch(url + path)).text();
  expect(await titles(tab)).toHaveLength(200);
  expect(takeCalls()).toEqual([]);
  await expectReadable(tab, '200');
});

test('its port serves nothing else, and answers only GET and HEAD for its own name or an IP address', async () => {
  await installTraefikClass(k);
  await k.create(traefikService());
  const { port } = await start(NAMES);
  await k.create(pageService(NAMESPACE));
  const statusOf = async (host, method = 'GET', path = '/') => {
    const [response] = await once(get({ host: '127.0.0.1', port, method, path, headers: { host } }), 'response');
    return response.resume().statusCode;
  };
  await expect.poll(() => statusOf('Portlease.local.:80')).toBe(200);
  for (const host of [HOME, `${HOME}:8480`, '[fd00::1]', '[fd00::1]:8480'])
    expect(await statusOf(host, 'HEAD'), host).toBe(200);
  for (const host of ['evil.example', `${HOME}.evil.example`, 'portlease.local.evil.example'])
    expect(await statusOf(host), host).toBe(421);
  expect(await statusOf(HOME, 'POST', '/assign-ports')).toBe(405);
  for (const path of ['/metrics', '/healthz', '//', '/%']) expect(await statusOf(HOME, 'GET', path), path).toBe(404);
});

test('while it is off, a replica that does not lead watches no endpoints and no Services', async () => {
  await stopLeading((await start()).replica);
  const relay = await k.relay();
  await (await k.serve([], { env: relay.env })).says(/"serving"/);
  const calls = () => relay.calls.map(({ url }) => url).join('\n');
  await expect.poll(calls).toMatch(/nodes.*watch=true/);
  expect(calls()).not.toMatch(/endpointslices|v1\/services/);
});

const PUBLIC = '203.0.113.10';
const onInterfaces = (cidr) => () => reportAddresses(k, 'node', { eth0: `${HOME}/24`, eth1: cidr });

test.each([
  ['a private node', {}, () => {}, [HOME], true],
  ['a private node with a global IPv6 address', {}, onInterfaces('2001:db8::10/64'), [HOME], true],
  ['a second node that is public', {}, () => k.node('vps', [PUBLIC]), [HOME], false],
  ['a public address on another interface', {}, onInterfaces(`${PUBLIC}/24`), [HOME], false],
  ['host ports beside such an interface', { dataPlane: 'svclb' }, onInterfaces(`${PUBLIC}/24`), [], false],
  ['a public ExternalIP', {}, () => k.node('node', [HOME], { external: [PUBLIC] }), [], false],
  ['a NAT in front of the pool', { publicAddresses: ['home.example.org'] }, () => {}, [], false],
  ['automatic: false', { hostNames: { ...NAMES.hostNames, automatic: false } }, () => {}, [HOME], false],
])(
  'with %s, its Service is forwarded and named only where that is private',
  async (_, pool, prepare, addresses, isNamed) => {
    await installTraefikClass(k);
    await k.node('node', [HOME]);
    await prepare();
    await k.configure({ defaultClass: true, pools: [{ ...NAMES, ...pool }] });
    await k.create(traefikService());
    await k.create(pageService(NAMESPACE));
    await k.edit(PAGE, { metadata: asking('portlease') });
    for (const _ of [1, 2]) await k.repair();
    expect(ingress(await k.companion(PAGE)).map(({ ip }) => ip)).toEqual(addresses);
    expect(ingress(await k.get(PAGE)).map(({ ip }) => ip)).toEqual(addresses);
    expect(JSON.stringify(await k.api.list(pathOf('DaemonSet', NAMESPACE)))).not.toContain('8480');
    expect(await routes(k)).toEqual(isNamed ? [`${PAGE}-outside portlease.local`] : []);
  },
);

test('install --page gives what the chart gives, an upgrade keeps it, and deleting its Service ends it', async () => {
  const args = async () =>
    (await k.api.get(pathOf('Deployment', NAMESPACE, 'portlease'))).spec.template.spec.containers[0].args;
  await k.namespace(NAMESPACE);
  await k.cli('install --no-wait --page');
  await k.cli('install --no-wait');
  expect(await args()).toContain('--page-port=8480');
  if (HELM) {
    const template = [HELM, 'template', `${ROOT}/deploy/chart`, `--namespace=${NAMESPACE}`, '--set=page.enabled=true'];
    const rendered = parseAllDocuments(await succeed(template, { env: k.env })).map((each) => each.toJS());
    expect(rendered).toContainEqual(pageService(NAMESPACE));
    expect(rendered.find((each) => each?.kind === 'Deployment').spec.template.spec.containers[0].args).toEqual(
      await args(),
    );
  }
  await k.delete(PAGE);
  await k.cli('install --no-wait');
  expect((await args()).join()).not.toContain('page');
  await k.cli('install --no-wait --page');
  await k.cli('uninstall --yes');
  expect(await k.get(PAGE)).toBeUndefined();
});
