import { test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { exposing, inNamespace, withInstallableLab } from '../node/lab/lab.js';
import { answersVisitor, buildInternet, GATEWAY, shellOn, VPS, writeTunnel } from '../node/lab/tunnel.js';
import { succeed } from '../support/processes.js';
import { interleaved, record } from './method.js';

const k = withInstallableLab();

test('a Service through the tunnel, beside a hand-written DNAT through the same one', async () => {
  await buildInternet();
  await k.install({ router: { namespaces: ['default'], gateway: GATEWAY } });
  const { wgQuick, nameOn } = await writeTunnel(k);
  for (const host of ['vps', 'node']) await wgQuick(host, 'up');
  await k.create(exposing('a', [7000], { annotations: { 'portlease.dev/router': 'true' } }));
  await answersVisitor('a', 7000);
  const [pod] = await k.api.list(pathOf('Pod', 'default'), { query: { labelSelector: 'app=a' } });
  const dnat = (host, link, target) =>
    shellOn(
      host,
      `nft 'table ip by-hand { chain in { type nat hook prerouting priority dstnat - 2; iifname "${link}" tcp dport 7001 dnat to ${target}; }; }'`,
    );
  await Promise.all([dnat('vps', 'eth0', '10.255.254.2'), dnat('node', nameOn('node'), `${pod.status.podIP}:8080`)]);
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
