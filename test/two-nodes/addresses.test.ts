import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { listLoadBalancers } from '../../shared/cluster/list-services.js';
import { isReady } from '../../shared/kube/objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import { keyOf } from '../../shared/kube/service.js';
import { isCompanion } from '../../shared/model/classes.js';
import { answers, exposing, inNamespace, NODE, withLab } from '../node/lab/lab.js';
import { NAMESPACE } from '../support/client.js';
import { ROOT, succeed } from '../support/processes.js';
import { ingress } from '../support/services.js';

const k = withLab();

const DUAL = { ipFamilyPolicy: 'RequireDualStack' };
const FIRST = [NODE, '2001:db8::10'];
const SECOND = ['192.0.2.11', '2001:db8::11'];
const BOTH = [...FIRST, ...SECOND];
const onHost = (name) => ({ nodeSelector: { 'kubernetes.io/hostname': name } });

/** Waits for each Service to show these addresses. Then every address and port of every status must answer as its app. */
async function allAnswer(expected) {
  for (const [name, addresses] of Object.entries(expected)) await k.showsOn(name, addresses, 60_000);
  const services = (await listLoadBalancers(k.api)).filter((each) => !isCompanion(each));
  expect(services.map((each) => keyOf(each).replace('default/', '')).sort()).toEqual(Object.keys(expected).sort());
  const calls = services.flatMap((each) =>
    ingress(each).flatMap(({ ip, ports }) =>
      ports.map(({ port, protocol }) => answers(each.metadata.labels.app, port, protocol, ip)),
    ),
  );
  await Promise.all(calls);
}

const serve = (app, name, ports, options = {}) =>
  k.create(exposing(app, ports, { ...DUAL, labels: { app }, ...options }, name));

test('every address and port that every status shows answers as the right Service', async () => {
  await Promise.all([k.deploy('fixed', onHost('node')), k.deploy('roaming', onHost('node'))]);
  await k.namespace('limited');
  await k.kubectl('-n limited create quota one --hard=services.loadbalancers=1');
  await k.deploy('tenant', { namespace: 'limited', ...onHost('node') });
  await k.run();
  await serve('fixed', 'cluster', [80, '7777/UDP']);
  await serve('roaming', 'local', [80, '7777/UDP'], { externalTrafficPolicy: 'Local' });
  await serve('fixed', 'v6', [80], { ipFamilies: ['IPv6'], ipFamilyPolicy: 'SingleStack' });
  await serve('fixed', 'bare', [80], { selector: undefined, ipFamilyPolicy: 'SingleStack' });
  const [pod] = await k.api.list(pathOf('Pod', 'default'), { query: { labelSelector: 'app=fixed' } });
  await k.endpoints('bare', [{ addresses: [pod.status.podIP] }]);
  await serve('tenant', 'quota', [80], { namespace: 'limited', externalTrafficPolicy: 'Local' });
  const family = (addresses, index) => addresses.filter((_, at) => at % 2 === index);
  const shows = (up, local, tenant = FIRST) => ({
    cluster: up,
    local,
    v6: family(up, 1),
    bare: family(up, 0),
    'limited/quota': tenant,
  });
  await allAnswer(shows(BOTH, FIRST));

  // A pod moves to the other node.
  await Promise.all([
    k.deploy('roaming', onHost('node2')),
    k.deploy('tenant', { namespace: 'limited', ...onHost('node2') }),
  ]);
  await allAnswer(shows(BOTH, SECOND, SECOND));
  await Promise.all([
    k.deploy('roaming', onHost('node')),
    k.deploy('tenant', { namespace: 'limited', ...onHost('node') }),
  ]);

  // A kubelet stops. Its node is hidden, and still forwards.
  await k.pause('kubelet', 'node2');
  await allAnswer(shows(FIRST, FIRST));
  await answers('fixed', 80, 'TCP', SECOND[0]);
  k.resume();
  await allAnswer(shows(BOTH, FIRST));

  // Behind a NAT, by the pool's public addresses and then by a node's ExternalIP.
  const nat = ['203.0.113.10', '2001:db8:ffff::10'];
  await Promise.all(nat.map((address, index) => k.translate(address, FIRST[index])));
  await k.configure({ pools: [{ publicAddresses: nat }] });
  await allAnswer(shows(nat, nat, nat));
  await k.giveExternalIp('203.0.113.20', { behindNat: true });
  await k.configure({ pools: [{ addresses: ['external-nodes'] }] });
  const external = ['203.0.113.20'];
  await allAnswer({ ...shows(external, external, external), v6: family(BOTH, 1) });
});

test('svclb shows the nodes that answer in both families, and keeps its status when its only node is NotReady', async () => {
  await k.deploy('fixed', onHost('node'));
  await k.run({ dataPlane: 'svclb' });
  await serve('fixed', 'a', [80]);
  await allAnswer({ a: BOTH });

  await k.configure({ pools: [{ dataPlane: 'svclb', image: 'lab.invalid/forward:1', ...onHost('node2') }] });
  await expect
    .poll(async () =>
      (await k.api.list(pathOf('Pod', NAMESPACE))).map(
        (pod) => `${pod.spec.nodeSelector?.['kubernetes.io/hostname']} ${isReady(pod)}`,
      ),
    )
    .toEqual(['node2 true']);
  await allAnswer({ a: SECOND });
  const { resourceVersion } = (await k.get('a')).metadata;
  await k.pause('kubelet', 'node2');
  await expect
    .poll(async () => (await k.api.list(pathOf('Pod', NAMESPACE))).some((pod) => isReady(pod)), { timeout: 60_000 })
    .toBe(false);
  await sleep(1500);
  await allAnswer({ a: SECOND });
  expect((await k.get('a')).metadata.resourceVersion).toBe(resourceVersion);
});

test("the proxy behind one-to-one NAT shows its node's ExternalIP", async () => {
  await k.giveExternalIp('203.0.113.30', { behindNat: true });
  await k.runPlane('proxy', { addresses: ['external-nodes'] });
  await serve('a', 'a', [8080]);
  await allAnswer({ a: ['203.0.113.30'] });
});

test("a floating address keeps answering when keepalived moves it, by the docs' recipe", async () => {
  const floating = '192.0.2.50';
  const recipe = /```\n(vrrp_instance[\s\S]*?)```/.exec(readFileSync(`${ROOT}/docs/guides/networks.md`, 'utf8'))[1];
  const keepalived = (node, priority) => {
    const config = k.file(`keepalived-${node}.conf`, recipe.replace(/priority \d+/, `priority ${priority}`));
    const files = ['pid', 'vrrp_pid'].map((flag) => `--${flag}=${config}.${flag}`);
    const running = k.start(
      inNamespace(
        node,
        process.env.KEEPALIVED,
        '--dont-fork',
        '--log-console',
        '--no-syslog',
        '--vrrp',
        `--use-file=${config}`,
        ...files,
      ),
    );
    onTestFinished(() => running.stop('SIGTERM'));
    return running;
  };
  const holders = async () => {
    const has = async (node) => (await succeed(inNamespace(node, 'ip', '-4', 'addr'))).includes(floating);
    return [await has('node'), await has('node2')];
  };
  const [first, second] = [keepalived('node', 150), keepalived('node2', 100)];
  await k.run({ addresses: [floating] });
  for (const app of ['a', 'b']) await serve(app, app, [80]);
  await expect.poll(holders).toEqual([true, false]);
  await allAnswer({ a: [floating], b: [floating] });

  await first.stop('SIGTERM');
  await expect.poll(holders).toEqual([false, true]);
  // The client now sends that address's packets to the second node.
  const neighbour = async () => (await succeed(['ip', 'neigh', 'show', floating])).match(/lladdr (\S+)/)[1];
  await expect.poll(neighbour).toBe((await succeed(inNamespace('node2', 'cat', '/sys/class/net/eth0/address'))).trim());
  await allAnswer({ a: [floating], b: [floating] });
  await second.stop('SIGTERM');
});
