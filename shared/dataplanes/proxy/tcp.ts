import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { type Endpoint, gateFor, type Listener, type Route } from './route.js';

/** Each connection holds a bounded buffer, so this bounds a port's memory. */
const MAX_CONNECTIONS = 4096;
const CONNECT_TIMEOUT_MS = 10_000;

export async function listenTcp(at: Endpoint, first: Route): Promise<Listener> {
  let route = first;
  let allows = gateFor(route);
  const clients = new Set<Socket>();
  // Keep-alive finds clients that vanished. There is no idle limit, since SSH and MQTT sit idle for days.
  const options = { allowHalfOpen: true, noDelay: true, keepAlive: true, keepAliveInitialDelay: 60_000 };
  const server = createServer(options, (client) => {
    if (route.sourceRanges.length > 0 && !allows(client.remoteAddress)) {
      client.destroy();
      return;
    }
    clients.add(client);
    client.on('close', () => clients.delete(client));
    const backend = connect({ ...route.backend, allowHalfOpen: true, noDelay: true });
    const giveUp = setTimeout(() => backend.destroy(), CONNECT_TIMEOUT_MS);
    backend.once('connect', () => clearTimeout(giveUp)).once('close', () => clearTimeout(giveUp));
    carry(client, backend);
    carry(backend, client);
  });
  server.maxConnections = MAX_CONNECTIONS;
  await once(server.listen({ ...at, backlog: 1024 }), 'listening');
  // A failed accept (out of file descriptors) loses that client only.
  server.on('error', () => {});

  return {
    reroute(next) {
      route = next;
      allows = gateFor(next);
      for (const client of clients) if (!allows(client.remoteAddress)) client.destroy();
    },
    async close() {
      const closed = once(server.close(), 'close');
      for (const client of clients) client.destroy();
      await closed;
    },
  };
}

/** One direction, with back-pressure. A half-close is passed on as one, and any other ending as a reset. */
function carry(from: Socket, to: Socket): void {
  // `pipe` would pause after every large chunk, even one that the kernel took at once.
  from.on('data', (chunk) => {
    if (!to.write(chunk) && to.writableLength > 0) from.pause();
  });
  to.on('drain', () => from.resume());
  from.on('end', () => to.end());
  from.on('error', () => {});
  from.on('close', () => {
    if (to.destroyed || (from.readableEnded && from.writableFinished)) return;
    // A reset can't be sent while connecting or after a half-close has begun.
    if (to.connecting || to.writableEnded) to.destroy();
    else to.resetAndDestroy();
  });
}
