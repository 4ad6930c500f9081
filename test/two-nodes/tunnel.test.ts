import { expect, onTestFinished, test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { answers, exposing, inNamespace, NODE, withInstallableLab } from '../node/lab/lab.js';
import {
  answersVisitor,
  buildInternet,
  callFrom,
  GATEWAY,
  shellOn,
  VISITOR,
  VPS,
  writeTunnel,
} from '../node/lab/tunnel.js';
import { deployWebApp, startTraefik } from '../node/lab/web.js';
import { installDnsCrd, recordsOf } from '../support/dns-endpoints.js';
import { asking } from '../support/ingress.js';
import { ROOT, run, succeed } from '../support/processes.js';

const k = withInstallableLab();

const ROUTED = { annotations: { 'portlease.dev/router': 'true' } };
const TUNNEL_ADDRESS = '10.255.254.2';
const onHost = (name) => ({ nodeSelector: { 'kubernetes.io/hostname': name } });
const doctorSays = (text) =>
  expect.poll(async () => (await k.cli('doctor')).stdout, { timeout: 90_000, interval: 1000 }).toContain(text);

/** All that `wg-quick` could leave behind on a host, other than kube-proxy's and the pods' own. */
const traces = (host) =>
  shellOn(
    host,
    `ip rule; ip -4 route show table all | grep -v cni0; ip -br link | grep -o '^wg[^ ]*' || true; nft list tables | grep portlease || true
    cat /proc/sys/net/ipv4/conf/eth0/forwarding; iptables -S | grep 'comment portlease ' || true
    for pid in $(ip netns pids ${process.env.LAB_NAME}-${host}); do tr '\\0' ' ' </proc/$pid/cmdline | grep -aoE '^(wireguard-go|miniupnpd|bash /run/portlease)' || true; done`,
  );

async function start(pool = {}, endpoint = VPS) {
  await buildInternet();
  await k.install({ router: { namespaces: ['default', 'kube-system'], gateway: GATEWAY }, ...pool });
  return writeTunnel(k, endpoint);
}

test('a visitor reaches two games through a VPS, which reaches nothing else, and it outlasts restarts and moves', async () => {
  await installDnsCrd(k);
  const { wgQuick, nameOn } = await start({ srvDomains: ['example.org'] });
  await Promise.all([
    k.deploy('first', onHost('node')),
    k.deploy('second', onHost('node')),
    k.deploy('host-port', { hostPort: 7070, ...onHost('node') }),
  ]);
  onTestFinished(() => k.kubectl('delete deployments first second host-port'));
  await shellOn('node', 'sysctl -qw net.ipv4.conf.all.rp_filter=1');
  const clean = await Promise.all(['vps', 'node'].map(traces));
  const listenOnVps = (port) =>
    k
      .start(inNamespace('vps', process.execPath, `${ROOT}/test/node/lab/backend.cjs`), {
        env: { NAME: 'vps', PORT: `${port}` },
      })
      .says(/listening/);
  await listenOnVps(8443);

  const told = {
    ...ROUTED.annotations,
    'portlease.dev/publish': 'true',
    'portlease.dev/srv': '25565=_minecraft._tcp.mc.example.org',
  };
  await k.create(exposing('first', [25565, '25565/UDP'], ROUTED));
  await doctorSays('no node has a tunnel');
  await Promise.all([wgQuick('node', 'up'), wgQuick('node2', 'up')]);
  await doctorSays(`the VPS ${GATEWAY} does not answer through the tunnel`);
  await k.showsOn('first', [NODE]);
  expect(await k.cli('probe first')).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/FAIL +router +the router or tunnel has no mapping/),
  });
  await wgQuick('vps', 'up');
  await answersVisitor('first', 25565);
  await k.create(exposing('second', [25565, '25565/UDP'], { annotations: told }));
  const allAnswer = () =>
    Promise.all(
      ['TCP', 'UDP'].flatMap((protocol) => [
        answersVisitor('first', 25565, protocol),
        answersVisitor('second', 20000, protocol),
      ]),
    );
  await allAnswer();
  for (const protocol of ['TCP', 'UDP']) expect((await callFrom('visitor', VPS, 20000, protocol)).at(-1)).toBe(VISITOR);
  await Promise.all([k.showsOn('first', [VPS]), k.showsOn('second', [VPS])]);
  await expect
    .poll(async () => (await k.api.get(pathOf('ConfigMap', 'default', 'second-outside')))?.data.OUTSIDE_HOST)
    .toBe(VPS);
  await expect
    .poll(() => recordsOf(k, 'second'))
    .toEqual(['_minecraft._tcp.mc.example.org SRV 0 50 20000 mc.example.org.', `mc.example.org A ${VPS}`]);
  expect(await k.cli('probe second')).toMatchObject({ code: 0 });

  const echo = `const sent = require('crypto').randomBytes(20e6), socket = require('net').connect(25565, '${VPS}'), parts = []; let size = 0;
    socket.once('data', () => socket.on('data', (part) => { parts.push(part); if ((size += part.length) >= sent.length) { console.log(Buffer.concat(parts).equals(sent)); process.exit() } }).write(sent))`;
  expect(await succeed(inNamespace('visitor', 'timeout', '60', process.execPath, '-e', echo))).toBe('true\n');

  // The VPS is in the wrong hands, and routes all that it likes into the tunnel.
  await k.listenOnNode('daemon', 7171);
  const { spec } = await k.create(exposing('first', [7272], {}, 'private'));
  await Promise.all([answers('first', 7272), answers('host-port', 7070), answers('first', spec.ports[0].nodePort)]);
  const [pod] = await k.api.list(pathOf('Pod', 'default'), { query: { labelSelector: 'app=first' } });
  await shellOn(
    'vps',
    `wg set ${nameOn('vps')} peer $(wg show ${nameOn('vps')} allowed-ips | grep -F ${TUNNEL_ADDRESS}/ | cut -f1) allowed-ips 0.0.0.0/0
    for network in 192.0.2.0/24 10.42.0.0/15; do ip route add $network dev ${nameOn('vps')}; done`,
  );
  const targets = [
    ...[6443, 10250, 7070, 7171, 7272, spec.ports[0].nodePort].map((port) => [TUNNEL_ADDRESS, port]),
    ...[7070, 7171].map((port) => [TUNNEL_ADDRESS, port, 'UDP']),
    [NODE, 6443],
    [NODE, 7272],
    [pod.status.podIP, 8080],
    [spec.clusterIP, 7272],
    ['192.0.2.11', 10250],
  ];
  expect((await callFrom('vps', TUNNEL_ADDRESS, 25565))[0]).toBe('first');
  for (const target of targets) expect(await callFrom('vps', ...target), `${target}`).toEqual(['closed']);
  // A node gets neither the VPS's services nor a way out.
  k.start(inNamespace('visitor', process.execPath, `${ROOT}/test/node/lab/backend.cjs`), { env: { NAME: 'visitor' } });
  await expect.poll(async () => (await callFrom('node', VISITOR, 8080))[0]).toBe('visitor');
  await shellOn('node2', `ip route add ${VISITOR} dev ${nameOn('node2')}`);
  await shellOn('internet', `ip route replace 10.255.254.0/24 via ${VPS}`);
  expect([await callFrom('node2', VISITOR, 8080), await callFrom('node2', GATEWAY, 8443)]).toEqual([
    ['closed'],
    ['closed'],
  ]);
  await shellOn('node2', `ip route del ${VISITOR}`);

  await k.create(exposing('first', [8443], ROUTED, 'taken'));
  await k.told('taken', /8443\/TCP is not mapped, since the VPS itself uses that port/);
  await k.create(exposing('first', [8444], ROUTED, 'later'));
  await k.showsOn('later', [VPS]);
  await listenOnVps(8444);
  await Promise.all([
    answersVisitor('vps', 8443),
    answersVisitor('vps', 8444),
    k.showsOn('taken', [NODE]),
    k.showsOn('later', [NODE]),
  ]);
  expect((await k.cli('explain later')).stdout).toContain('the VPS itself uses that port');

  for (const [index, host] of ['vps', 'node'].entries()) {
    await wgQuick(host, 'down');
    await expect.poll(() => traces(host)).toBe(clean[index]);
    await wgQuick(host, 'up');
    await allAnswer();
  }
  await shellOn(
    'client',
    'ip addr del 192.0.4.2/24 dev uplink; ip addr add 192.0.4.3/24 dev uplink; ip route replace default via 192.0.4.1',
  );
  await allAnswer();
  await k.deploy('first', onHost('node2'));
  await expect
    .poll(async () => (await k.api.list(pathOf('Pod', 'default'), { query: { labelSelector: 'app=first' } })).length)
    .toBe(1);
  await allAnswer();
}, 900_000);

test("behind one-to-one NAT and a firewall of its own, the VPS carries a range and the ingress's names", async () => {
  const { wgQuick } = await start(
    { hostNames: { domain: 'home.example.org', namespaces: '*' } },
    'vps.example.org:4500',
  );
  await shellOn(
    'vps',
    'ip addr flush dev eth0; ip addr add 10.9.0.10/24 dev eth0; ip route add default via 10.9.0.1; iptables -P FORWARD DROP',
  );
  await shellOn(
    'internet',
    `ip addr add 10.9.0.1/24 dev vps; nft 'table ip provider {
      chain in { type nat hook prerouting priority dstnat; ip daddr ${VPS} dnat to 10.9.0.10; }
      chain out { type nat hook postrouting priority srcnat; ip saddr 10.9.0.10 snat to ${VPS}; }
    }'`,
  );
  for (const host of ['vps', 'node', 'node2']) await wgQuick(host, 'up');
  const [shop, blog] = await Promise.all([
    deployWebApp(k, 'shop'),
    deployWebApp(k, 'blog'),
    startTraefik(k, ROUTED.annotations),
  ]);
  shop.chart.metadata.annotations = asking('shop').annotations;
  await Promise.all([k.create(shop.chart), k.create(blog.chart)]);
  await k.create(
    exposing('a', [9000], { annotations: { ...ROUTED.annotations, 'portlease.dev/port-range': '8000-8199/UDP' } }),
  );

  const visit = async (scheme, name) =>
    (
      await run(
        inNamespace(
          'visitor',
          'curl',
          '-skm3',
          '--noproxy',
          '*',
          '--connect-to',
          `::${VPS}:`,
          `${scheme}://${name}.home.example.org`,
        ),
      )
    ).stdout;
  for (const scheme of ['http', 'https'])
    await expect.poll(() => visit(scheme, 'shop'), { timeout: 90_000, interval: 500 }).toBe('shop');
  expect(await visit('http', 'blog')).toContain('404');
  await answersVisitor('a', 8080, 'UDP');
  await k.showsOn('a', [VPS], 60_000);
  expect((await k.cli('explain a')).stdout).toContain(`${VPS}:8000-8199/UDP`);
});
