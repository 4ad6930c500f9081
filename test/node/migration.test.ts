import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { helperName } from '../../shared/annotations/helper-objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import { NAMESPACE } from '../support/client.js';
import { traefikService } from '../support/ingress.js';
import { assigned, ingress, numbers } from '../support/services.js';
import { answers, exposing, keepCalling, NODE, withInstallableLab } from './lab/lab.js';
import { ServiceLb } from './lab/servicelb.js';
import { deployWebApp, mdnsClient, page, startTraefik } from './lab/web.js';

const k = withInstallableLab();
const TRAEFIK = 'kube-system/traefik';
const PODS = 'svccontroller.k3s.cattle.io/svcname';

const storedConfig = async () =>
  parse((await k.api.get(pathOf('ConfigMap', NAMESPACE, 'portlease-config'))).data['config.yaml']);
const versionsOf = (...names) => Promise.all(names.map(async (name) => (await k.get(name)).metadata.resourceVersion));
const serviceLbPods = async () =>
  (await k.api.list(pathOf('Pod', 'kube-system'), { query: { labelSelector: PODS } }))
    .map(({ metadata, status }) => `${metadata.labels[PODS]} ${status.phase}`)
    .sort();

async function withServiceLb(work) {
  const serviceLb = new ServiceLb(k);
  await serviceLb.start();
  try {
    await work(serviceLb);
  } finally {
    await serviceLb.removeTraces();
  }
}

/** Fetches a page every 50 ms. The function that it returns stops that, and lists the bodies. */
function keepFetching(name) {
  const bodies = new Set();
  const pending = [];
  const timer = setInterval(() => pending.push(page(NODE, name).then((body) => bodies.add(body))), 50);
  onTestFinished(() => clearInterval(timer));
  return async () => {
    clearInterval(timer);
    await Promise.all(pending);
    return [...bodies];
  };
}

test(
  'from a stock k3s to a named app in one command, and from there to no ServiceLB with no failed connection',
  () =>
    withServiceLb(async (serviceLb) => {
      const [{ chart }] = await Promise.all([deployWebApp(k, 'shop'), startTraefik(k)]);
      await k.create(exposing('a', [25565], {}, 'game'));
      await k.create(chart);
      await k.showsOn('game', [NODE]);
      await expect.poll(serviceLbPods).toEqual(['game Running', 'shop Pending', 'traefik Running']);
      const untouched = await versionsOf('game', TRAEFIK);

      const installed = await k.cli('install --host-names');
      expect(installed.code, installed.stdout + installed.stderr).toBe(0);
      expect(installed.stderr).toContain('k3s ServiceLB runs here. portlease will serve only what it leaves pending.');
      expect(installed.stdout).toMatch(/ok {3}installed, and \d+ checks pass/);
      expect(installed.stdout).toMatch(/default\/shop +pending +http:\/\/shop.local, .*192.0.2.10:20000/);
      expect(await page(NODE, 'shop.local')).toBe('shop');
      expect(await mdnsClient().resolve('shop.local')).toEqual([NODE]);
      expect(await versionsOf('game', TRAEFIK)).toEqual(untouched);
      const isWell = async (...pods) => {
        await expect.poll(serviceLbPods, { timeout: 60_000 }).toEqual(pods.map((name) => `${name} Running`));
        await expect.poll(() => page(NODE, 'shop.local'), { timeout: 60_000 }).toBe('shop');
        await k.shows('shop', [20000, 20001]);
      };
      await isWell('game', 'traefik');

      // Each restart makes ServiceLB empty the status.
      for (const _ of numbers(0, 20)) {
        await k.kubectl('delete pods -l app=shop --grace-period=0 --force');
        await k.kubectl('wait --for=condition=Ready pods -l app=shop');
        await expect.poll(async () => ingress(await k.get('shop')), { timeout: 3000 }).toHaveLength(1);
      }
      expect([...serviceLb.refused]).toEqual([`default/${helperName('default/shop')}`]);
      await isWell('game', 'traefik');

      await k.kubectl(`-n kube-system rollout restart daemonsets -l ${PODS}`);
      for (const name of ['traefik', 'game'])
        expect(
          await k.kubectl(`-n kube-system rollout status daemonsets -l ${PODS}=${name} --timeout=60s`),
        ).toMatchObject({ code: 0 });
      await isWell('game', 'traefik');

      await k.kubectl(`-n kube-system delete service traefik`);
      await k.create(traefikService());
      await isWell('game', 'traefik');

      await k.create(exposing('b', [8080], {}, 'free'));
      await k.create(exposing('b', [25565], {}, 'second-game'));
      await Promise.all(['a', 'b'].map((app) => k.create(exposing(app, [9000], {}, `rival-${app}`))));
      await Promise.all([answers('b', 8080), answers('b', 20002), answers('a', 25565)]);
      const rivals = () => Promise.all(['rival-a', 'rival-b'].map(async (name) => assigned(await k.get(name))));
      await expect.poll(async () => (await rivals()).filter(Boolean)).toEqual(['9000/TCP=20003']);
      const [ofServiceLb, ofPortlease] = (await rivals())[0] ? ['b', 'a'] : ['a', 'b'];
      await Promise.all([answers(ofServiceLb, 9000), answers(ofPortlease, 20003)]);
      await isWell('free', 'game', `rival-${ofServiceLb}`, 'traefik');
      for (const name of ['free', 'game', TRAEFIK]) expect((await k.get(name)).metadata.annotations).toBeUndefined();

      const all = ['shop', 'game', TRAEFIK, 'free', 'second-game', 'rival-a', 'rival-b'];
      await expect.poll(async () => (await k.cli('doctor')).stdout, { interval: 1000 }).not.toMatch(/WARN|FAIL|NOTE/);
      const settled = await versionsOf(...all);
      await sleep(3000);
      expect(await versionsOf(...all)).toEqual(settled);
      expect((await k.events('shop')).join()).not.toContain('StatusContested');

      // The take-over, with an interruption at the question and at each wait.
      const callers = [keepFetching('shop.local'), ...[25565, 8080, 9000, 20002].map((port) => keepCalling(port))];
      const declined = k.atTerminal('install --replace');
      await declined.says(/default\/game +192.0.2.10:25565 +192.0.2.10:25565[\s\S]*Go ahead\? \[y\/N\]/);
      declined.type('\x03');
      expect(await declined.ended).not.toBe(0);
      expect((await storedConfig()).pools[0].keepFor).toBeUndefined();

      const waiting = k.atTerminal('install --replace');
      await waiting.says(/Go ahead/);
      waiting.type('y\r');
      const [, setting] = await waiting.says(
        /echo '(.*)' \| sudo tee \/etc\/rancher\/k3s\/config.yaml.d\/[\s\S]*Waiting for k3s ServiceLB to stop/,
      );
      expect(parse(setting)).toEqual({ 'disable+': ['servicelb'] });
      waiting.type('\x03');
      await waiting.ended;
      expect(await storedConfig()).toMatchObject({ defaultClass: 'conflicts', takeOver: false });

      const adopting = k.startCli('install --replace --yes');
      await adopting.says(/Waiting for k3s ServiceLB to stop/);
      await serviceLb.disable();
      await adopting.says(/Waiting for portlease to adopt/);
      await adopting.stop();

      const finished = await k.cli('install --replace --yes');
      expect(finished.code, finished.stdout + finished.stderr).toBe(0);
      expect(finished.stdout).not.toContain('Left to do');
      expect(await storedConfig()).toMatchObject({
        defaultClass: true,
        takeOver: false,
        pools: [{ addresses: ['external-nodes'], keepFor: { [TRAEFIK]: [80, 443] }, hostNames: { domain: 'local' } }],
      });
      expect(await Promise.all([TRAEFIK, 'game'].map((name) => k.forwarded(name)))).toEqual([[80, 443], [25565]]);
      await sleep(2500);
      expect(await Promise.all(callers.map((stop) => stop()))).toEqual([['shop'], ['a'], ['b'], [ofServiceLb], ['b']]);

      expect(await k.kubectl('delete service game --timeout=10s')).toMatchObject({ code: 0 });
      await answers('closed', 25565);
      expect((await k.cli('uninstall --yes')).stdout).toMatch(
        /k3s ServiceLB is off. To turn it on again[\s\S]*systemctl restart k3s/,
      );
      expect((await k.get('shop')).metadata.annotations).toBeUndefined();
    }),
  600_000,
);

test('a first install takes over from ServiceLB on an ExternalIP, with no failed connection', () =>
  withServiceLb(async (serviceLb) => {
    const address = '198.51.100.10';
    await k.giveExternalIp(address, { behindNat: false });
    await k.create(exposing('a', [80]));
    await k.showsOn('a', [address]);
    await answers('a', 80, 'TCP', address);
    const stopCalling = keepCalling(80, 'TCP', address);
    const replacing = k.startCli('install --replace --yes');
    await replacing.says(/Waiting for k3s ServiceLB to stop/, 120);
    await serviceLb.disable();
    expect(await replacing.ended, replacing.stdout + replacing.stderr).toBe(0);
    expect(ingress(await k.get('a'))).toMatchObject([{ ip: address, ipMode: 'Proxy', ports: [{ port: 80 }] }]);
    await sleep(2500);
    expect(await stopCalling()).toEqual(['a']);
  }));

test('the guide from spec.externalIPs: a Service changes type, keeps its port and answers throughout', async () => {
  await k.create(exposing('a', [8080], { type: 'ClusterIP', externalIPs: [NODE] }));
  await answers('a', 8080);
  const stopCalling = keepCalling(8080);
  await k.run();
  await k.edit('a', { spec: { type: 'LoadBalancer' } });
  await k.shows('a', [8080]);
  await sleep(1500);
  await k.edit('a', { spec: { externalIPs: null } });
  await sleep(2500);
  expect(await stopCalling()).toEqual(['a']);
});
