import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { connect, createServer, isIPv6 } from 'node:net';
import { onTestFinished } from 'vitest';

/** The first thing that the other end says, or why it said nothing. */
export async function call(host, port, protocol = 'TCP', from = undefined) {
  const udp = protocol === 'UDP';
  const socket = udp ? createSocket(isIPv6(host) ? 'udp6' : 'udp4') : connect({ host, port, localAddress: from });
  if (udp) {
    if (from) socket.bind(0, from);
    socket.connect(port, host, () => socket.send('hello'));
  }
  const answer = await new Promise((resolve) => {
    socket.on(udp ? 'message' : 'data', (data) => resolve(`${data}`.trim()));
    socket.on('error', () => resolve('closed')).on('end', () => resolve('closed'));
    setTimeout(resolve, 1500, 'silent').unref();
  });
  if (udp) socket.close();
  else socket.destroy();
  return answer;
}

/** Says `name` to each client, then echoes, until the test ends. */
export async function backend(name, host, port, protocol = 'TCP') {
  const server = protocol === 'UDP' ? createSocket('udp4').bind(port, host) : createServer().listen(port, host);
  server.on('message', (_data, from) => server.send(name, from.port, from.address));
  server.on('connection', (socket) => {
    socket.on('error', () => {}).write(name);
    socket.pipe(socket);
  });
  await once(server, 'listening');
  onTestFinished(() => void server.close());
  return server;
}

/** An open connection to a server that greets, then echoes. */
export async function session(host, port) {
  const socket = connect(port, host).on('error', () => {});
  await once(socket, 'data');
  onTestFinished(() => void socket.destroy());
  const closed = new Promise((resolve) => socket.on('close', () => resolve('closed')));
  return {
    say(text) {
      socket.write(text);
      return Promise.race([once(socket, 'data').then(String, () => 'closed'), closed]);
    },
  };
}
