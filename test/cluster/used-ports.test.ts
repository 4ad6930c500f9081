import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { pathOf } from '../../shared/kube/paths.js';
import { NAMESPACE } from '../support/client.js';
import { PORTLEASE, ROOT } from '../support/processes.js';
import { assigned, knativeEvent, pinned, service, shown } from '../support/services.js';
import { ADDRESS, onePool, withCluster } from '../support/test-cluster.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

test("a Service that asks for a pod's host port moves, and the warning, list, explain and plan name the pod", async () => {
  await k.hostPortPod('jellyfin', 8096);
  const planned = await k.configure(onePool()).then(() => k.cliJson('plan -f -', stringify(service('a', [8096]))));
  const why = '8096/TCP is used by pod default/jellyfin on node node';
  expect(planned[0].notes).toEqual([`8096/TCP is served on port 20000: ${why}`]);

  await k.run();
  await k.recorded(/jellyfin/);
  expect((await k.create(service('a', [8096]))).warnings).toContain(why);
  await expect(k.create(service('b', [8096], pinned('8096')))).rejects.toThrow(why);
  await k.create(service('jellyfin', [8096]));
  await k.shows('a', [20000]);
  await k.shows('jellyfin', [8096]);
  await k.delete('jellyfin');
  await expect.poll(() => k.held()).toHaveLength(1);
  expect((await k.cliJson('explain a')).ports[0].why).toBe(why);
  expect((await k.cli('list --all')).stdout).toMatch(/\(pod default\/jellyfin on node node\) +8096\/TCP .* in-use/);

  await k.api.call('DELETE', `${pathOf('Pod', 'default', 'jellyfin')}?gracePeriodSeconds=0`);
  await k.recorded(/goneAt/);
  await expect
    .poll(async () => (await k.create(service('c', [8096]), { dryRun: 'All' })).warnings)
    .toContain('was just used by pod');
});

test('with no watch, admission lists no pods, and the first event moves a port that the node turns out to use', async () => {
  await k.hostPortPod('jellyfin', 8096);
  const relay = await k.relay();
  await k.run(onePool(), ['--no-watch'], { env: relay.env });
  expect(assigned(await k.create(service('a', [8096])))).toBe('8096/TCP=8096');
  expect(relay.calls.filter(({ url }) => url.includes('/pods'))).toEqual([]);
  await fetch((await k.framework('status-sync')).url, knativeEvent('add', 'a'));
  expect([shown(await k.get('a')), await k.forwarded('a')]).toEqual([[20000], [20000]]);
});

test('a port that something begins to use stays, with an Event and a finding', async () => {
  await k.run();
  await k.create(service('a', [8096, 8443]));
  await k.served('a');
  await k.hostPortPod('late', 8096);
  await k.create(service('sneak', [8443], { type: 'ClusterIP', externalIPs: [ADDRESS] }));
  await k.told('a', /PortInUse: its outside port 8096\/TCP is also used by pod default\/late/);
  await k.told('a', /PortInUse: its outside port 8443\/TCP is also used by the externalIPs of Service default\/sneak/);
  expect(await k.cliJson('doctor')).toContainEqual(
    expect.objectContaining({ check: 'ports', level: 'warning', message: expect.stringContaining('pod default/late') }),
  );
  expect(await k.forwarded('a')).toEqual([8096, 8443]);
});

test("a VPN does not get flannel's WireGuard port, nor Jenkins Talos's API port", async () => {
  const annotations = { 'flannel.alpha.coreos.com/backend-type': 'wireguard' };
  await k.node('node', [ADDRESS], { annotations, nodeInfo: { osImage: 'Talos (v1.11.0)' } });
  await k.run({});
  expect((await k.create(service('vpn', ['51820/UDP']))).warnings).toContain(
    "is used by flannel's WireGuard on node node",
  );
  expect(assigned(await k.create(service('jenkins', [50000])))).toBe('50000/TCP=20000');
});

test("externalIPs on a pool's address are refused on a held or reserved port, at create and at update", async () => {
  await k.run();
  await k.create(service('a'));
  await k.create(service('b'));
  await k.served('a');
  const externalIPs = [ADDRESS];
  await expect(k.create(service('c', [80], { externalIPs }))).rejects.toThrow(
    `spec.externalIPs has ${ADDRESS}, where 80/TCP is held by default/a`,
  );
  await expect(k.edit('b', { spec: { externalIPs } })).rejects.toThrow('held by default/a');
  await expect(k.create(service('c', [22], { externalIPs }))).rejects.toThrow('22/TCP is reserved');
  expect(assigned(await k.create(service('c', [81], { externalIPs })))).toBe('81/TCP=81');
  expect(assigned(await k.create(service('d', [80], { externalIPs: ['192.0.2.99'] })))).toBe('80/TCP=20001');
});

test.runIf(process.platform === 'linux')(
  "pending Services wait for portlease node's first report, and then avoid its listeners",
  async () => {
    const listener = createServer().listen(0, '0.0.0.0');
    await once(listener, 'listening');
    onTestFinished(() => void listener.close());
    const { port } = listener.address();
    await k.node('node', [ADDRESS]);
    await k.configure(onePool());
    await k.apply(parse(readFileSync(`${ROOT}/deploy/chart/workloads/node.yaml`, 'utf8')));
    await k.create(service('a', [port]));
    await k.serve();
    await k.told('a', /ForwardingPending: portlease node has not yet reported/);
    expect(await k.held()).toEqual([]);

    const reporter = k.start([process.execPath, PORTLEASE, 'node'], {
      env: { NODE_NAME: 'node', PORTLEASE_DAEMONSET: 'true' },
    });
    await k.told('a', new RegExp(`PortMoved: .*${port}/TCP is used by a program on node node`));
    await reporter.stop();
    await k.api.delete(pathOf('DaemonSet', NAMESPACE, 'portlease-node'));
    await k.cli('repair');
    expect(await k.api.get(pathOf('ConfigMap', NAMESPACE, 'portlease-node-node'))).toBeUndefined();
  },
);
