import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { Api } from '../../shared/kube/api.js';
import { ignoring } from '../../shared/kube/api-error.js';
import { MANAGED_BY, SERVICE_NAME_LABEL } from '../../shared/kube/endpoint-slices.js';
import type { Service } from '../../shared/kube/objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import type { Port, Protocol } from '../../shared/model/ports.js';

export const LOOPBACK = '127.0.0.1';

/** Starts a backend that answers with its name, on `port` or, if that is in use, on any. Returns its port. */
export async function startBackend(name: string, protocol: Protocol, port: number): Promise<number> {
  const reply = `hello from ${name}\n`;
  const socket = protocol === 'UDP' ? createSocket('udp4') : undefined;
  socket?.on('message', (_message, from) => socket.send(reply, from.port, from.address));
  const server =
    socket?.bind(port, LOOPBACK) ?? createServer((_request, response) => response.end(reply)).listen(port, LOOPBACK);
  try {
    await once(server, 'listening');
  } catch (error) {
    if (port === 0) throw error;
    return startBackend(name, protocol, 0);
  }
  return (server.address() as AddressInfo).port;
}

/** Stores a ready Pod and its endpoint, which stand for the Service's backend in `explain`, `list`, `probe` and the page. */
export async function addStandInPod(
  api: Api,
  { metadata: { name, namespace = 'default' }, spec }: Service,
): Promise<void> {
  // The controller that would make this does not run here.
  await api.create(pathOf('ServiceAccount', namespace), { metadata: { name: 'default' } }).catch(ignoring(409));
  const pod = await api.create(pathOf('Pod', namespace), {
    metadata: { name, labels: spec.selector },
    spec: { containers: [{ name: 'backend', image: 'none' }] },
  });
  const status = { phase: 'Running', podIP: LOOPBACK, conditions: [{ type: 'Ready', status: 'True' }] };
  await api.call('PUT', `${pathOf('Pod', namespace, name)}/status`, { body: { ...pod, status } });
  await api.create(pathOf('EndpointSlice', namespace), {
    metadata: { name, labels: { [SERVICE_NAME_LABEL]: name, [MANAGED_BY]: 'portlease.dev' } },
    addressType: 'IPv4',
    // An endpoint may not be on loopback. This one has no port, so nothing is sent to it.
    endpoints: [{ addresses: ['192.0.2.1'] }],
  });
}

export async function callBackend({ port, protocol }: Port): Promise<string> {
  const signal = AbortSignal.timeout(5000);
  if (protocol !== 'UDP') return (await (await fetch(`http://${LOOPBACK}:${port}`, { signal })).text()).trim();
  const socket = createSocket('udp4');
  try {
    socket.send('hello', port, LOOPBACK);
    return `${(await once(socket, 'message', { signal }))[0]}`.trim();
  } finally {
    socket.close();
  }
}
