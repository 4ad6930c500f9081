import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { answers, exposing, withInstallableLab } from '../node/lab/lab.js';
import { succeed } from '../support/processes.js';
import { record } from './method.js';

const k = withInstallableLab();

const residentMegabytesOf = (pid) =>
  Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) / 1024;

test('a default install on one node, with two Services', async () => {
  expect(await k.cli('install')).toMatchObject({ code: 0 });
  for (const [name, port] of Object.entries({ a: 80, b: 20000 })) {
    await k.create(exposing(name, [80]));
    await answers(name, port);
  }
  await sleep(70_000);
  const sizes = (await succeed(['pgrep', '-f', '^node .*/bundle/'])).trim().split('\n').map(residentMegabytesOf);
  expect(sizes).toHaveLength(2);
  console.log(sizes);
  record('memory-idle', [sizes[0] + sizes[1]]);
});
