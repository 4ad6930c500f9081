import { createSocket } from 'node:dgram';
import { get } from 'node:http';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { preferring } from '../support/services.js';
import { answers, exposing, NODE, withLab } from './lab/lab.js';

const k = withLab();

const webServer = (name) => [
  'node',
  '-e',
  `require('http').createServer((_, reply) => reply.end('${name}')).listen(8080)`,
];

/** On a connection of its own, so that each call meets the node's rules as they are now. */
const fetchFrom = (port) =>
  new Promise((resolve) => {
    const signal = AbortSignal.timeout(100);
    get({ host: NODE, port, agent: false, signal }, (reply) => resolve(text(reply).catch(() => 'closed'))).on(
      'error',
      () => resolve('closed'),
    );
  });

test('port 80 passes from one web server to another by prefer, and no call reaches a third', async () => {
  const names = ['old', 'new', 'third'];
  await Promise.all(names.map((name) => k.deploy(name, { command: webServer(name) })));
  onTestFinished(() => k.kubectl(`delete deployment ${names.join(' ')}`));
  await k.run();
  await k.apply(exposing('old', [80]), exposing('third', [80]), exposing('new', [80], preferring('80')));
  await expect.poll(() => Promise.all([80, 20000, 20001].map(fetchFrom))).toEqual(['old', 'third', 'new']);
  // kube-proxy limits how often it writes its rules.
  await sleep(2000);

  const calls = [];
  const timer = setInterval(() => calls.push({ at: performance.now(), answer: fetchFrom(80) }), 10);
  onTestFinished(() => clearInterval(timer));
  await sleep(200);
  await k.apply(exposing('old', [80], preferring('80=8080')), exposing('third', [80], {}, 'latecomer'));
  await expect.poll(() => Promise.all([80, 8080].map(fetchFrom))).toEqual(['new', 'old']);
  await sleep(1000);
  clearInterval(timer);

  const heard = await Promise.all(calls.map(({ answer }) => answer));
  const answered = heard.filter((name) => name !== 'closed');
  expect(answered.filter((name, index) => name !== answered[index - 1])).toEqual(['old', 'new']);
  console.log(`the gap was ${Math.round(calls[heard.indexOf('new')].at - calls[heard.lastIndexOf('old')].at)} ms`);
});

test.each([
  ['moves', () => k.edit('a', { metadata: preferring('7777=7778') })],
  ['is deleted', () => k.delete('a')],
])('a UDP client that keeps sending reaches the next holder of the port once the first %s', async (_, letGo) => {
  await k.run();
  await k.apply(exposing('a', ['7777/UDP']), exposing('b', ['7777/UDP'], preferring('7777')));
  await Promise.all([answers('a', 7777, 'UDP'), answers('b', 20000, 'UDP')]);
  let last;
  const socket = createSocket('udp4').on('message', (reply) => {
    [last] = `${reply}`.split(' ');
  });
  const timer = setInterval(() => socket.send('hello', 7777, NODE), 20);
  onTestFinished(() => {
    clearInterval(timer);
    socket.close();
  });
  await expect.poll(() => last).toBe('a');
  await sleep(2000);
  await letGo();
  await answers('b', 7777, 'UDP');
  await expect.poll(() => last, { timeout: 10_000 }).toBe('b');
});
