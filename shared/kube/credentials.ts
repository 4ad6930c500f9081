import { existsSync, readFileSync } from 'node:fs';
import type { Agent, OutgoingHttpHeaders } from 'node:http';
import type { RequestOptions } from 'node:https';
import { Agent as HttpsAgent } from 'node:https';
import { delimiter, dirname, resolve } from 'node:path';
// The package's index loads every generated API class, and only its kubeconfig handling is needed.
import { KubeConfig } from '@kubernetes/client-node/dist/config.js';
import { parse } from 'yaml';
import { InputError, messageOf, quote } from '../util/errors.js';
import { decodeText } from '../util/text.js';
import { Api } from './api.js';
import { clusterAsKubectl, userAsKubectl, withExecInfo } from './kubeconfig.js';
import { deniedError, homeKubeconfig, isDenied, mayExist, NODE_KUBECONFIGS } from './node-kubeconfig.js';
import { keptAlive, podCredentials } from './pod-credentials.js';
import type { Credentials } from './transport.js';
import { HttpTransport } from './transport.js';

export interface ClusterChoice {
  kubeconfig?: string;
  context?: string;
}

export interface ConnectOptions extends ClusterChoice {
  /** Calls beyond this many wait for a connection, so it is not for a process that watches. */
  maxConnections?: number;
}

export function connectApi(options: ConnectOptions): Api {
  return new Api(new HttpTransport(loadCredentials(options), options.maxConnections));
}

/** Looks where kubectl does, and then at a node's own kubeconfig. `description` names the cluster for a person. */
export function loadCredentials(choice: ClusterChoice): Credentials & { description?: string } {
  const { KUBECONFIG = '', PORTLEASE_GKE_ENDPOINT, PORTLEASE_GKE_CA } = process.env;
  if (PORTLEASE_GKE_ENDPOINT && !choice.kubeconfig) return gkeCredentials(PORTLEASE_GKE_ENDPOINT, PORTLEASE_GKE_CA);

  const named = choice.kubeconfig ? [choice.kubeconfig] : KUBECONFIG.split(delimiter).filter(Boolean);
  if (named.length > 0) return credentialsIn(readKubeconfigs(named), choice, `${named.join(', ')} names no cluster`);
  const inPod = !existsSync(homeKubeconfig()) && !choice.context && podCredentials();
  if (inPod) return inPod;
  const own = readKubeconfigs([homeKubeconfig()].filter(existsSync));
  // On a node, k3s's own kubectl needs no setting either.
  const found = own.config.clusters.length > 0 ? own : readKubeconfigs(NODE_KUBECONFIGS.filter(mayExist).slice(0, 1));
  return credentialsIn(found, choice, 'no kubeconfig and no service account');
}

/** The cluster that a command is about to change, as in "home at https://192.0.2.10:6443, from ~/.kube/config". */
export function describeCluster(choice: ClusterChoice): string {
  const { description, server } = loadCredentials(choice);
  return description ?? `at ${server.origin}`;
}

interface Kubeconfigs {
  files: string[];
  config: KubeConfig;
  /** By user name. */
  tokenFiles: Map<string, string>;
}

function readKubeconfigs(candidates: string[]): Kubeconfigs {
  const read = { files: candidates.filter(mayExist), config: new KubeConfig(), tokenFiles: new Map<string, string>() };
  for (const file of read.files) mergeFile(read.config, file, read.tokenFiles);
  return read;
}

/** If the kubeconfigs name no cluster, the error gives `whyNone` as its cause. */
function credentialsIn(
  { files, config, tokenFiles }: Kubeconfigs,
  choice: ClusterChoice,
  whyNone: string,
): Credentials & { description: string } {
  if (choice.context) {
    if (!config.getContextObject(choice.context)) {
      throw new InputError(`the kubeconfig has no context ${quote(choice.context)}: see kubectl config get-contexts`);
    }
    config.setCurrentContext(choice.context);
  }
  const cluster = config.getCurrentCluster();
  if (!cluster) {
    throw new InputError(
      `no Kubernetes credentials (${whyNone}): set KUBECONFIG or pass --kubeconfig. On k3s the file is /etc/rancher/k3s/k3s.yaml`,
    );
  }
  config.clusters = [clusterAsKubectl(cluster)];
  config.users = config.users.map((user) => withExecInfo(user, cluster));
  const server = new URL(cluster.server);
  return {
    ...signedBy(config, server, tokenFiles.get(config.getCurrentUser()?.name ?? '')),
    description: `${config.currentContext} at ${server.origin}, from ${files.join(', ')}`,
  };
}

/**
 * Merges as kubectl does: the first file to define a name wins. client-node's own merge throws on a repeated name, and
 * it ignores a user's `tokenFile`.
 */
function mergeFile(config: KubeConfig, file: string, tokenFiles: Map<string, string>): void {
  try {
    const text = decodeText(readFileSync(file));
    const content = parse(text, { logLevel: 'error' }) as {
      users?: { name: string; user?: { tokenFile?: string } }[];
    } | null;
    // kubectl skips a file that holds only comments or an empty document, and client-node throws.
    if (content === null) return;
    const next = new KubeConfig();
    next.loadFromString(text);
    next.makePathsAbsolute(dirname(file));
    for (const { name, user } of content.users ?? []) {
      if (user?.tokenFile && !config.getUser(name)) tokenFiles.set(name, resolve(dirname(file), user.tokenFile));
    }
    addMissing(config, next, dirname(file));
  } catch (error) {
    if (isDenied(error)) throw deniedError(file);
    throw new InputError(`${file} is not a kubeconfig: ${messageOf(error).split('\n')[0]}`);
  }
}

/** `folder` is that of the file which `next` was read from. */
function addMissing(config: KubeConfig, next: KubeConfig, folder: string): void {
  for (const cluster of next.clusters) if (!config.getCluster(cluster.name)) config.addCluster(cluster);
  for (const user of next.users) if (!config.getUser(user.name)) config.addUser(userAsKubectl(user, folder));
  for (const context of next.contexts) if (!config.getContextObject(context.name)) config.addContext(context);
  config.currentContext ||= next.currentContext;
}

function signedBy(config: KubeConfig, server: URL, tokenFile?: string): Credentials {
  let shared: { agent: Agent; cert: string } | undefined;
  return {
    server,
    namespace: config.getContextObject(config.currentContext)?.namespace,
    async sign() {
      const options: RequestOptions = {};
      await config.applyToHTTPSOptions(options);
      // client-node makes a new agent each time, and so a new TLS connection for each call.
      const cert = String(options.cert);
      if (shared?.cert !== cert) shared = { agent: keptAlive(options.agent as Agent, server), cert };
      const headers = { ...options.headers } as OutgoingHttpHeaders;
      if (options.auth) headers.Authorization = `Basic ${Buffer.from(options.auth).toString('base64')}`;
      if (tokenFile) headers.Authorization = `Bearer ${readFileSync(tokenFile, 'utf8').trim()}`;
      return { agent: shared.agent, headers };
    },
  };
}

function gkeCredentials(endpoint: string, ca?: string): Credentials {
  const agent = new HttpsAgent({ keepAlive: true, ca: ca ? Buffer.from(ca, 'base64') : undefined });
  let auth: { getAccessToken(): Promise<string | null | undefined> } | undefined;
  return {
    server: new URL(endpoint.includes('://') ? endpoint : `https://${endpoint}`),
    async sign() {
      if (!auth) {
        const library = await import('google-auth-library');
        const { GoogleAuth } = library.default ?? library;
        // With the email scope GKE knows the caller by its address, which is what the role bindings name.
        const scopes = ['cloud-platform', 'userinfo.email'].map((scope) => `https://www.googleapis.com/auth/${scope}`);
        auth = new GoogleAuth({ scopes });
      }
      return { agent, headers: { Authorization: `Bearer ${await auth.getAccessToken()}` } };
    },
  };
}
