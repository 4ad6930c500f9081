import { expect, test } from 'vitest';
import { exposing, NODE, withLab } from '../node/lab/lab.js';
import { interleaved, record, wrk } from './method.js';

const k = withLab();

test('a companion beside a plain VIP Service', async () => {
  await k.deploy('web', {
    command: ['node', '-e', "require('http').createServer((_, response) => response.end('ok')).listen(8080)"],
  });
  await k.run();
  await k.create(exposing('web', [80], { loadBalancerClass: 'example.com/plain' }, 'plain'));
  await k.writeStatus('plain', [{ ip: NODE, ipMode: 'VIP' }], 'plain');
  await expect.poll(() => k.held()).toHaveLength(1);
  await k.create(exposing('web', [80]));
  await k.shows('web', [20000]);
  for (const port of [80, 20000])
    await expect.poll(async () => (await fetch(`http://${NODE}:${port}`)).status).toBe(200);
  const samples = await interleaved({ ours: () => wrk(`http://${NODE}:20000`), plain: () => wrk(`http://${NODE}:80`) });
  record('kube-proxy', samples.ours, samples.plain);
});
