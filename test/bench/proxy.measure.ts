import { expect, test } from 'vitest';
import { succeed } from '../support/processes.js';
import { service } from '../support/services.js';
import { onePool, withCluster } from '../support/test-cluster.js';
import { interleaved, record, wrk } from './method.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

// Another commit's run may be waiting for its turn beside this one.
const NETWORK = process.env.BENCH_BUILD ? '127.78.0' : '127.77.0';
const HOSTS = { ours: `${NETWORK}.1`, haproxy: `${NETWORK}.2` };

test('the proxy beside HAProxy', async () => {
  await k.configure(onePool({ dataPlane: 'proxy', addresses: [HOSTS.ours] }));
  await k.agent();
  const { clusterIP } = (await k.create(service('a', [5201, 8080]))).spec;
  await k.served('a');
  const haproxy = (name, sections) => {
    const common =
      'global\n nbthread 1\n maxconn 1000\ndefaults\n timeout connect 5s\n timeout client 60s\n timeout server 60s\n';
    k.start(['haproxy', '-db', '-f', k.file(name, common + sections)]);
  };
  haproxy(
    'backend.cfg',
    `frontend web\n mode http\n bind ${clusterIP}:8080\n http-request return status 200 content-type text/plain string ok\n`,
  );
  haproxy(
    'proxy.cfg',
    [5201, 8080]
      .map((port) => `listen p${port}\n mode tcp\n bind ${HOSTS.haproxy}:${port}\n server a ${clusterIP}:${port}\n`)
      .join(''),
  );
  await k.start(['iperf3', '--server', '--bind', clusterIP, '--forceflush']).says(/listening/);
  await expect.poll(async () => (await fetch(`http://${HOSTS.haproxy}:8080`)).status).toBe(200);

  const loads = {
    'proxy-bulk': async (host) =>
      JSON.parse(await succeed(['iperf3', '--client', host, '--time', '2', '--json'])).end.sum_received
        .bits_per_second / 1e9,
    'proxy-requests': (host) => wrk(`http://${host}:8080`),
    'proxy-connections': (host) => wrk(`http://${host}:8080`, '-H', 'Connection: close'),
  };
  for (const [id, load] of Object.entries(loads)) {
    const samples = await interleaved({ ours: () => load(HOSTS.ours), haproxy: () => load(HOSTS.haproxy) });
    record(id, samples.ours, samples.haproxy);
  }
});
