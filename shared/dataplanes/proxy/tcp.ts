import { once } from 'node:events';
import { createServer, Socket } from 'node:net';
import { join } from './relay.js';
import { type Endpoint, gateFor, type Listener, type Route } from './route.js';

/** Each connection holds a bounded buffer, so this bounds a port's memory. */
const MAX_CONNECTIONS = 4096;
const CONNECT_TIMEOUT_MS = 10_000;
const TEND_MS = 1000;

let primed = false;

/**
 * In Node 20, Socket's constructor copies its options in a way that is many times slower until V8 has seen options of
 * several shapes. That would be a seventh of a short connection's cost.
 */
function primeSocketConstructor(): void {
  if (primed) return;
  primed = true;
  for (let shape = 0; shape < 32; shape++) new Socket({ [`shape${shape}`]: true });
}

export async function listenTcp(at: Endpoint, first: Route): Promise<Listener> {
  primeSocketConstructor();
  let route = first;
  let allows = gateFor(route);
  const clients = new Set<Socket>();
  // Most connections end within moments, so only those that last get a deadline and keep-alive.
  const young = new Map<Socket, { backend: Socket; since: number }>();
  let tending: NodeJS.Timeout | undefined;
  const tend = (): void => {
    for (const [client, { backend, since }] of young) {
      if (!backend.connecting) {
        // This finds clients that vanished. There is no idle limit, since SSH and MQTT sit idle for days.
        client.setKeepAlive(true, 60_000);
        young.delete(client);
      } else if (performance.now() - since > CONNECT_TIMEOUT_MS) backend.destroy();
    }
    tending = young.size > 0 ? setTimeout(tend, TEND_MS) : undefined;
  };

  const server = createServer({ allowHalfOpen: true }, (client) => {
    if (route.sourceRanges.length > 0 && !allows(client.remoteAddress)) {
      client.destroy();
      return;
    }
    const backend = join(client, route.backend);
    clients.add(client);
    young.set(client, { backend, since: performance.now() });
    tending ??= setTimeout(tend, TEND_MS);
    client.on('close', () => {
      clients.delete(client);
      young.delete(client);
    });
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
      clearTimeout(tending);
      const closed = once(server.close(), 'close');
      for (const client of clients) client.destroy();
      await closed;
    },
  };
}
