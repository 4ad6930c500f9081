import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import { createInterface } from 'node:readline';
import { buffer } from 'node:stream/consumers';

/** A promise that resolves when `release` is called. */
export function gate() {
  let release;
  const promise = new Promise((resolve) => {
    release = resolve;
  });
  return { promise, release };
}

/** Passes HTTPS requests on to a real server, noting each, and lets a test hold them up or spoil them. */
export class Relay {
  calls = [];
  /** May wait. May give `{ status }` to answer by itself, or `{ dropReply: true }`. */
  intercept = async (_call) => undefined;
  /** Gives the lines to send for one line of a watch. */
  onWatchLine = (line, _call) => [line];
  port = 0;
  server;
  agent;

  static async start(pair, target, secure) {
    const relay = new Relay();
    const transport = secure ? https : http;
    relay.agent = new transport.Agent({ keepAlive: true, ca: pair.cert });
    relay.server = https.createServer(pair, (request, response) => {
      relay.pass(transport, target, request, response).catch(() => response.destroy());
    });
    relay.server.keepAliveTimeout = 120_000;
    await once(relay.server.listen(0, '127.0.0.1'), 'listening');
    relay.port = relay.server.address().port;
    return relay;
  }

  async pass(transport, port, request, response) {
    const { method, url, headers } = request;
    const body = await buffer(request);
    const call = { method, url, body: body.toString(), watch: url.includes('watch=true'), response };
    this.calls?.push(call);
    const action = await this.intercept(call);
    if (action?.status) {
      response.writeHead(action.status, action.headers).end(JSON.stringify({ message: 'spoiled by the relay' }));
      return;
    }
    const upstream = transport.request({ host: '127.0.0.1', port, method, path: call.url, headers, agent: this.agent });
    upstream.on('error', () => response.destroy());
    const [reply] = await once(upstream.end(body), 'response');
    reply.on('error', () => response.destroy());
    if (action?.dropReply) {
      reply.resume();
      response.destroy();
      return;
    }
    response.writeHead(reply.statusCode, reply.headers);
    if (!call.watch) {
      call.bytes = 0;
      reply.on('data', (chunk) => {
        call.bytes += chunk.length;
      });
      reply.pipe(response);
      return;
    }
    response.flushHeaders();
    response.on('close', () => upstream.destroy());
    for await (const line of createInterface({ input: reply }))
      for (const each of this.onWatchLine(line, call)) response.write(`${each}\n`);
    if (!call.silenced) response.end();
  }

  /** Holds up the first call that matches, until `release`. */
  stall(matches) {
    let reached = false;
    const { promise, release } = gate();
    this.intercept = async (call) => {
      if (reached || !matches(call)) return;
      reached = true;
      await promise;
    };
    return { reached: () => reached, release };
  }

  /** Each write so far but the leader's renewal, as `METHOD resource`. */
  writes() {
    const writes = this.calls.filter(({ method, url }) => method !== 'GET' && !url.includes('/leases'));
    return writes.map(({ method, url }) => `${method} ${url.replace(/^.*\/namespaces\/[^/]+\//, '')}`);
  }

  close() {
    this.server.close();
    this.server.closeAllConnections();
    this.agent.destroy();
  }
}
