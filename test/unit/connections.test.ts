import { once } from 'node:events';
import { Agent, createServer } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { HttpTransport } from '../../shared/kube/transport.js';
import { numbers } from '../support/services.js';

/** A transport with two connections at most, to a server that hands each request to `answer`. */
async function transportTo(answer) {
  const server = createServer(answer).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const agent = new Agent({ keepAlive: true });
  const credentials = {
    server: new URL(`http://127.0.0.1:${server.address().port}`),
    sign: async () => ({ agent, headers: {} }),
  };
  return new HttpTransport(credentials, 2);
}

const tenCalls = (transport) => Promise.all(numbers(0, 10).map(() => transport.request('GET', '/', {})));

test('calls that are made at once share the connections that are allowed', async () => {
  const sockets = new Set();
  await tenCalls(
    await transportTo(({ socket }, response) => {
      sockets.add(socket);
      response.end('{}');
    }),
  );
  expect(sockets.size).toBe(2);
});

test('after a call that got no answer, no call waits for the connection of another', async () => {
  const held = [];
  const transport = await transportTo(({ url }, response) => url === '/' && held.push(response));
  await expect(transport.request('GET', '/silent', { timeoutMs: 50 })).rejects.toThrow('no answer');
  const calls = tenCalls(transport);
  await expect.poll(() => held.length).toBe(10);
  for (const response of held) response.end('{}');
  await calls;
});
