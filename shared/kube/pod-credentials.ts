import { existsSync, readFileSync } from 'node:fs';
import { Agent } from 'node:https';
import { createSecureContext } from 'node:tls';
import type { Credentials } from './transport.js';

const FOLDER = '/var/run/secrets/kubernetes.io/serviceaccount';

/** The pod's ServiceAccount, if this is a pod that has one. It needs none of the kubeconfig libraries. */
export function podCredentials(): Credentials | undefined {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = '443' } = process.env;
  if (!host || !existsSync(`${FOLDER}/token`)) return undefined;
  const server = new URL(`https://${host.includes(':') ? `[${host}]` : host}:${port}`);
  const agent = keptAlive(new Agent({ ca: readFileSync(`${FOLDER}/ca.crt`) }), server);
  const read = (name: string): string => readFileSync(`${FOLDER}/${name}`, 'utf8').trim();
  // The kubelet replaces the token before it expires, so it is read at each signing.
  return {
    server,
    namespace: read('namespace'),
    sign: async () => ({ agent, headers: { Authorization: `Bearer ${read('token')}` } }),
  };
}

/** Makes the agent reuse its connections to this one server. */
export function keptAlive<T extends object>(agent: T, server: URL): T {
  // Or each connection would parse the certificates again.
  if (agent instanceof Agent) agent.options.secureContext = createSecureContext(agent.options);
  // Node would build the connection pool's name from the certificates at each call. One server needs only one name.
  return Object.assign(agent, { keepAlive: true, getName: () => server.host });
}
