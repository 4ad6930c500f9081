import { test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { bootHosts, onHost } from '../node/lab/hosts.js';
import { exposing, inNamespace, withInstallableLab } from '../node/lab/lab.js';
import { answersVisitor, buildInternet, GATEWAY, installFromFiles, shellOn, VPS } from '../node/lab/tunnel.js';
import { succeed } from '../support/processes.js';
import { interleaved, record } from './method.js';

const k = withInstallableLab();

test('a Service through the tunnel, beside a hand-written DNAT through a plain one', async () => {
  await buildInternet();
  await k.install({ router: { namespaces: ['default'], gateway: GATEWAY } });
  await bootHosts('vps', 'node');
  // The reference needs this first: a tunnel that turns forwarding on itself may keep it to its own traffic.
  await shellOn('vps', 'sysctl -qw net.ipv4.ip_forward=1');
  await installFromFiles(k, ['vps', 'node']);
  await k.create(exposing('a', [7000], { annotations: { 'portlease.dev/router': 'true' } }));
  await answersVisitor('a', 7000);
  const [pod] = await k.api.list(pathOf('Pod', 'default'), { query: { labelSelector: 'app=a' } });
  const [vpsKey, nodeKey] = await Promise.all(
    ['vps', 'node'].map(async (host) => (await onHost(host, 'wg genkey | tee key | wg pubkey')).trim()),
  );
  const byHand = (host, address, peer, rules) =>
    onHost(
      host,
      `wireguard-go by-hand &>/dev/null; wg set by-hand private-key key ${peer} allowed-ips 10.255.253.0/24
      ip addr add ${address}/24 dev by-hand; ip link set by-hand mtu 1380 up
      nft 'table ip by-hand { ${rules} }'`,
    );
  const dnat = (link, target) =>
    `chain in { type nat hook prerouting priority dstnat - 2; iifname "${link}" tcp dport 7001 dnat to ${target}; };`;
  await byHand(
    'vps',
    '10.255.253.1',
    `listen-port 51900 peer ${nodeKey}`,
    `${dnat('eth0', '10.255.253.2')} chain out { type nat hook postrouting priority srcnat; oifname "by-hand" masquerade; };`,
  );
  await byHand(
    'node',
    '10.255.253.2',
    `peer ${vpsKey} endpoint ${VPS}:51900 persistent-keepalive 25`,
    dnat('by-hand', `${pod.status.podIP}:8080`),
  );
  await answersVisitor('a', 7001);

  // The backend greets, and then echoes.
  const visit = async (port, work) =>
    Number(
      await succeed(
        inNamespace(
          'visitor',
          process.execPath,
          '-e',
          `const socket = require('net').connect(${port}, '${VPS}').setNoDelay();
      const end = (value) => { console.log(String(value)); process.exit() }; socket.once('data', () => { ${work} })`,
        ),
      ),
    );
  const bulk = `let bytes = 0; const block = Buffer.alloc(65536), fill = () => { while (socket.write(block)); };
    socket.on('data', ({ length }) => { bytes += length }).on('drain', fill); fill(); setTimeout(() => end(bytes * 8 / 4e6), 4000)`;
  const roundTrips = `let count = 0; socket.on('data', () => { count++; socket.write('x') }).write('x'); setTimeout(() => end(2000 / count), 2000)`;
  for (const [id, work] of Object.entries({ 'tunnel-bulk': bulk, 'tunnel-round-trip': roundTrips })) {
    const samples = await interleaved({ ours: () => visit(7000, work), byHand: () => visit(7001, work) });
    record(id, samples.ours, samples.byHand);
  }
});
