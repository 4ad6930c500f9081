import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { answers, exposing, withInstallableLab } from '../node/lab/lab.js';
import { megabytesOf, succeed } from '../support/processes.js';
import { record } from './method.js';

const k = withInstallableLab();

test('a default install on one node, with two Services', async () => {
  expect(await k.cli('install')).toMatchObject({ code: 0 });
  for (const [name, port] of Object.entries({ a: 80, b: 20000 })) {
    await k.create(exposing(name, [80]));
    await answers(name, port);
  }
  await sleep(70_000);
  const sizes = (await succeed(['pgrep', '-f', '^node .*/bundle']))
    .trim()
    .split('\n')
    .map((pid) => megabytesOf(pid, 'VmRSS'));
  expect(sizes).toHaveLength(2);
  record('memory-idle', [sizes[0] + sizes[1]]);
});
