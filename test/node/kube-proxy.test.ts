import { expect, test } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { MERGE, NAMESPACE } from '../support/client.js';
import { call } from '../support/traffic.js';
import { answers, CLIENT, exposing, NODE, withLab } from './lab/lab.js';

const k = withLab();

test("Local keeps the client's address on a moved port, and Cluster does not", async () => {
  await k.run();
  await k.create(exposing('a', [80]));
  await k.create(exposing('b', [80], { externalTrafficPolicy: 'Local' }));
  await Promise.all([answers('a', 80), answers('b', 20000)]);
  expect((await call(NODE, 20000)).split(' ')[2]).toBe(CLIENT);
  expect((await call(NODE, 80)).split(' ')[2]).not.toBe(CLIENT);
});

test('session affinity keeps a client on one of several pods', async () => {
  await k.deploy('many', { replicas: 3 });
  await k.run();
  await k.create(exposing('many', [80]));
  const podsReached = async () => {
    const pods = new Set();
    for (let count = 0; count < 30; count++) pods.add((await call(NODE, 80)).split(' ')[1]);
    return pods.size;
  };
  await answers('many', 80);
  await expect.poll(podsReached).toBe(3);
  await k.edit('many', { spec: { sessionAffinity: 'ClientIP' } });
  await expect.poll(podsReached).toBe(1);
  await k.kubectl('delete deployment many');
});

test('a companion that is deleted, changed or stripped of its marks is put right', async () => {
  await k.run();
  await k.create(exposing('a', [80]));
  await answers('a', 80);
  const { name, uid } = (await k.companion('a')).metadata;
  await expect(k.edit(name, { spec: { ports: [{ port: 22 }] } })).rejects.toThrow('only portlease may');

  await k.delete(name);
  await expect.poll(async () => (await k.companion('a'))?.metadata.uid ?? uid).not.toBe(uid);
  await answers('a', 80);
  const body = { metadata: { labels: null, annotations: null }, spec: { selector: { app: 'b' } } };
  await k.api
    .as(`system:serviceaccount:${NAMESPACE}:portlease`)
    .call('PATCH', pathOf('Service', 'default', name), { body, contentType: MERGE });
  await expect.poll(async () => (await k.companion('a')).spec.selector).toEqual({ app: 'a' });
  await answers('a', 80);
});

test.each(['foreground', 'orphan'])('a delete with --cascade=%s ends, and leaves no companion', async (cascade) => {
  await k.run();
  await k.create(exposing('a', [80]));
  await answers('a', 80);
  expect(await k.kubectl(`delete service a --cascade=${cascade} --timeout=60s`)).toMatchObject({ code: 0 });
  await expect.poll(async () => [await k.companion('a'), await k.held()]).toEqual([undefined, []]);
  await answers('closed', 80);
});
