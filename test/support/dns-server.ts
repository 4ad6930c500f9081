import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import multicastDns from 'multicast-dns';
import { onTestFinished, vi } from 'vitest';

/** Until the test ends, each command that a test runs asks this DNS server. `addressOf` answers for a name. */
export async function startDnsServer(addressOf) {
  const socket = createSocket('udp4').bind(0, '127.0.0.1');
  await once(socket, 'listening');
  const server = multicastDns({ socket, bind: false, multicast: false });
  onTestFinished(() => server.destroy());
  server.on('query', ({ id, questions }, client) => {
    const [{ name, type }] = questions;
    const data = addressOf(name);
    const fits = data && type === (data.includes(':') ? 'AAAA' : 'A');
    server.respond({ id, questions, answers: fits ? [{ name, type, data }] : [] }, client);
  });
  vi.stubEnv('TEST_DNS_PORT', `${socket.address().port}`);
  onTestFinished(() => vi.unstubAllEnvs());
}
