import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { assigned, service } from '../support/services.js';
import { ADDRESS, onePool, withCluster } from '../support/test-cluster.js';

let k;
withCluster(
  (cluster) => {
    k = cluster;
  },
  () => ['--service-node-port-range=8000-9000'],
);

const plain = (name, ports) => service(name, ports, { allocateLoadBalancerNodePorts: false });
const nodePort = (port) => k.create(service(`on-${port}`, [{ port: 80, nodePort: port }], { type: 'NodePort' }));

test('a node port outside the usual range counts', async () => {
  await nodePort(8080);
  await k.run();
  expect((await k.create(plain('a', [8080]))).warnings).toContain('is a node port of default/on-8080');
});

test('with no watch, it counts before the port is opened, and at admission once a sweep has seen the range', async () => {
  await k.run(onePool(), ['--no-watch']);
  await nodePort(8080);
  await k.create(plain('a', [8080]));
  await k.cli('repair');
  expect(await k.served('a')).toEqual([20000]);
  await nodePort(8500);
  await sleep(2100);
  expect(assigned(await k.create(plain('b', [8500])))).toBe('8500/TCP=20001');
});

test.each([
  ['shows', () => undefined],
  ['shows and lists', (port) => [{ port, protocol: 'TCP' }]],
])('with no watch, it counts for a port that another load balancer %s', async (_, listed) => {
  await nodePort(8080);
  for (const [name, port] of Object.entries({ a: 8080, b: 7000 })) {
    await k.create(plain(name, [port]));
    await k.writeStatus(name, [{ ip: ADDRESS, ports: listed(port) }], 'k3s');
  }
  await k.configure(onePool({}, { takeOver: true }));
  await k.cli('repair');
  expect([await k.forwarded('a'), await k.forwarded('b')]).toEqual([[], [7000]]);
});
