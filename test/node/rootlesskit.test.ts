import { expect, test } from 'vitest';
import { pinned } from '../support/services.js';
import { session } from '../support/traffic.js';
import { answers, exposing, NODE, withLab } from './lab/lab.js';

const k = withLab();

async function start() {
  await k.run({ dataPlane: 'rootlesskit', staticPorts: [7443] });
  const rootless = k.rootlessKit();
  const agent = k.agent('--socket', rootless.socket);
  await agent.says(/waiting for RootlessKit's socket/);
  await rootless.start();
  await answers('inside', 7443);
  return { rootless, agent };
}

test('80, 10080 and a UDP port get three host ports, and a static port is never leased', async () => {
  await start();
  await k.create(exposing('a', [80]));
  await k.create(exposing('b', [10080, 7443]));
  await k.create(exposing('a', ['5000/UDP'], {}, 'udp'));
  await k.shows('b', [20001, 20000]);
  await Promise.all([answers('a', 10080), answers('b', 20001), answers('a', 5000, 'UDP'), answers('inside', 7443)]);
});

test('after a restart it removes only its own bindings, and makes no unchanged one again', async () => {
  const { rootless, agent } = await start();
  await rootless.bind({ proto: 'tcp', parentPort: 9000, childPort: 7443 });
  await k.create(exposing('a', [80]));
  await k.create(exposing('b', [9000]));
  await k.shows('b', [20000]);
  await answers('a', 10080);
  const open = await session(NODE, 10080);
  const before = await rootless.bindings();

  await agent.stop();
  await k.delete('b');
  await expect.poll(() => k.held()).toHaveLength(1);
  await k.edit('a', { metadata: { labels: { edited: 'yes' } } });
  k.agent('--socket', rootless.socket);
  await expect.poll(rootless.bindings).toEqual(before.filter(({ spec }) => spec.parentPort !== 20000));
  expect(await open.say('unbroken')).toBe('unbroken');
  await answers('inside', 9000);
});

test('bindings that keep vanishing are made again, and the Service is told why', async () => {
  const { rootless } = await start();
  await k.create(exposing('a', [80]));
  for (const _ of [1, 2, 3]) {
    await answers('a', 10080);
    for (const { id } of await rootless.bindings()) await rootless.unbind(id);
  }
  await k.told('a', /BindingsRemoved.*k3s's own rootless controller/);
  await Promise.all([answers('a', 10080), answers('inside', 7443)]);
});

test('a pinned port that is privileged is reported', async () => {
  await start();
  await k.create(exposing('a', [80], pinned('80')));
  await k.told('a', /80\/TCP is privileged/);
});
