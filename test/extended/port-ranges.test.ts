import { expect, test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { MERGE, NAMESPACE } from '../support/client.js';
import { assigned, numbers, pinned, service } from '../support/services.js';
import { onePool, withCluster } from '../support/test-cluster.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

const turn = (name, more = { 'portlease.dev/same-port': '50000-50199' }, options = {}) =>
  service(name, [{ port: 3478, protocol: 'UDP' }], {
    annotations: { 'portlease.dev/port-range': '50000-50199/UDP', ...more },
    ...options,
  });
const forwards = (name, first, range) => expect.poll(() => k.forwarded(name)).toEqual([first, ...numbers(range, 200)]);

test('a range is leased and forwarded, is one row for people, and survives a lost ledger and a restore', async () => {
  await k.run();
  await k.create(turn('a', {}));
  await forwards('a', 3478, 50000);
  await expect(k.create(turn('b', {}))).rejects.toThrow(
    '50000/UDP is held by default/a, and the range 50000-50199/UDP must keep its numbers',
  );
  const { warnings } = await k.create(turn('b'));
  expect(warnings).toContain('50000-50199/UDP is served on ports 20000-20199');
  await forwards('b', 20200, 20000);
  await k.shows('b', [20200]);
  const stored = await k.get('b');
  expect(assigned(stored)).toBe('3478/UDP=20200');
  expect((await k.companion('b')).spec.ports[1]).toMatchObject({ port: 20000, targetPort: 20000 });
  await expect
    .poll(async () => (await k.api.get(pathOf('ConfigMap', 'default', 'b-outside')))?.data)
    .toMatchObject({ OUTSIDE_RANGE_50000_LAST: '20199' });
  for (const command of ['list', 'explain b'])
    expect((await k.cli(command)).stdout).toMatch(/50000-50199\/UDP +192.0.2.10:20000-20199/);
  expect((await k.cli('plan -f -', JSON.stringify(turn('c')))).stdout).toMatch(/50000-50199\/UDP +20201-20400/);
  expect((await k.cli('list -o csv')).stdout.trim().split('\n')).toHaveLength(403);

  await k.deleteLedger();
  await expect(k.create(service('thief', ['50100/UDP'], pinned('50100')))).rejects.toThrow('is held by default/a');
  await k.cli('repair');
  await forwards('b', 20200, 20000);

  await k.reset();
  await k.configure(onePool());
  await k.create(turn('b', stored.metadata.annotations));
  await k.create(service('early', [80], pinned('80')));
  await k.run();
  await forwards('b', 20200, 20000);
  await k.edit('b', {
    metadata: { annotations: { 'portlease.dev/port-range': null, 'portlease.dev/same-port': null } },
  });
  await expect.poll(() => k.held()).toHaveLength(2);
  expect(await k.forwarded('b')).toEqual([20200]);
});

test('a companion with copied endpoints has the range too', async () => {
  await k.run();
  await k.create(service('a', [80], { selector: undefined, annotations: { 'portlease.dev/port-range': '7000-7001' } }));
  await k.endpoints('a', [{ addresses: ['192.0.2.99'] }]);
  const copies = async () =>
    (await k.api.list(pathOf('EndpointSlice', NAMESPACE))).flatMap(({ ports }) => ports.map(({ port }) => port));
  await expect.poll(copies).toEqual([8080, 7000, 7001]);
});

test('explain, list and doctor say when no pod is ready, with their exit codes as they were', async () => {
  await k.run();
  await k.create(service('a'));
  await k.served('a');
  const all = () => Promise.all(['explain a', 'list', 'doctor'].map((command) => k.cli(command)));
  const without = await all();
  // A note of list is on stderr, apart from its rows.
  const notes = ([explain, list, doctor]) => [explain.stdout, list.stderr, doctor.stdout];
  for (const note of notes(without)) expect(note).toContain('no pod matches the selector app=a');
  expect(without[0].stdout).not.toContain('is served');
  expect(without[2].stdout).not.toMatch(/ok +services/);

  await k.hostPortPod('a', 9999);
  const setStatus = (status) =>
    k.api.call('PATCH', `${pathOf('Pod', 'default', 'a')}/status`, { body: { status }, contentType: MERGE });
  await setStatus({
    containerStatuses: [
      { name: 'a', ready: false, image: '', imageID: '', state: { waiting: { reason: 'ImagePullBackOff' } } },
    ],
  });
  for (const note of notes(await all())) expect(note).toContain('pod a is not ready (ImagePullBackOff)');
  await setStatus({ conditions: [{ type: 'Ready', status: 'True' }] });
  const ready = await all();
  expect(ready[0].stdout).toContain('default/a is served');
  expect(ready.map(({ code }) => code)).toEqual(without.map(({ code }) => code));
});
