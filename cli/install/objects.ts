import { createHash } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { parseAllDocuments } from 'yaml';
import { clientConfigOf } from '../../server/webhook.js';
import { CONFIG_KEY, CONFIG_NAME } from '../../shared/config/source.js';
import type { Deployment, KubeObject, WebhookConfiguration } from '../../shared/kube/objects.js';
import { type Kind, pathOf } from '../../shared/kube/paths.js';
import { packaged } from '../package-root.js';

export const POLICY_NAME = 'portlease-companions';
export const PATH_SECRET = 'portlease-webhook';
export const BUNDLE_LABEL = 'portlease.dev/bundle';
export const STOCK_IMAGE = 'node:24-slim';
export const LABELS = { 'app.kubernetes.io/name': 'portlease' };

export interface Installation {
  namespace: string;
  image: string;
  /** Required in the webhook's path. */
  secret: string;
  config: string;
  /** Whether to run `portlease node` on each node. */
  node: boolean;
}

export function serviceAccountUser(namespace: string): string {
  return `system:serviceaccount:${namespace}:portlease`;
}

export function pathOfObject({ kind, metadata }: KubeObject): string {
  return pathOf(kind as Kind, metadata.namespace, metadata.name);
}

function parseObjects(text: string, namespace: string): KubeObject[] {
  return parseAllDocuments(text.replaceAll('portlease-system', namespace)).map(
    (document) => document.toJS() as KubeObject,
  );
}

function readObjects(file: string, namespace: string): KubeObject[] {
  return parseObjects(readFileSync(file, 'utf8'), namespace);
}

/** The objects that need only the namespace filled in. The chart renders the same files. */
export function baseObjects(namespace: string): KubeObject[] {
  const folder = ['deploy', 'chart', 'base'];
  return readdirSync(packaged(...folder))
    .sort()
    .flatMap((name) => readObjects(packaged(...folder, name), namespace));
}

/** `client` replaces the way in which the API server reaches the webhook. */
export function webhookConfiguration(namespace: string, client?: object): WebhookConfiguration {
  const [configuration] = readObjects(packaged('webhook-config.yaml'), namespace) as [WebhookConfiguration];
  for (const webhook of configuration.webhooks ?? []) webhook.clientConfig = client ?? webhook.clientConfig;
  return configuration;
}

function webhookWithSecret(namespace: string, secret: string): WebhookConfiguration {
  const configuration = webhookConfiguration(namespace);
  const { service } = clientConfigOf(configuration);
  if (service) service.path += `/${secret}`;
  return configuration;
}

/** A workload that runs the bundle. The chart fills in the same file with its own values. */
function workload(file: string, { namespace, image }: Installation, bundleName: string): KubeObject {
  const text = readFileSync(packaged('deploy/chart/workloads', file), 'utf8').replaceAll('BUNDLE', bundleName);
  const [object] = parseObjects(text, namespace) as [Deployment];
  for (const container of object.spec?.template.spec?.containers ?? []) container.image = image;
  return object;
}

/** In the order in which to apply them. */
export function objectsOf(installation: Installation): KubeObject[] {
  const { namespace, secret, config } = installation;
  const named = (kind: string, name: string, labels = {}): KubeObject => ({
    apiVersion: 'v1',
    kind,
    metadata: { name, namespace, labels: { ...LABELS, ...labels } },
  });
  const bundle = readFileSync(packaged('deploy/chart/bundle/portlease.cjs.br'));
  const loader = readFileSync(packaged('deploy/chart/bundle/start.cjs'), 'utf8');
  const node = readFileSync(packaged('deploy/chart/bundle/node.cjs'), 'utf8');
  // Named by content, so that an upgrade rolls the pods, and old ones keep their own code meanwhile.
  const bundleName = `portlease-bundle-${createHash('sha256').update(loader).update(bundle).update(node).digest('hex').slice(0, 10)}`;
  // The svclb pods need host ports and NET_ADMIN, and the agent and `portlease node` the host's network.
  const namespaceLabels = { ...LABELS, 'pod-security.kubernetes.io/enforce': 'privileged' };
  const objects = [
    { apiVersion: 'v1', kind: 'Namespace', metadata: { name: namespace, labels: namespaceLabels } },
    ...baseObjects(namespace),
    { ...named('ConfigMap', CONFIG_NAME), data: { [CONFIG_KEY]: config } },
    {
      ...named('ConfigMap', bundleName, { [BUNDLE_LABEL]: 'true' }),
      data: { 'start.cjs': loader, 'node.cjs': node },
      binaryData: { 'portlease.cjs.br': bundle.toString('base64') },
    },
    { ...named('Secret', PATH_SECRET), data: { secret: Buffer.from(secret).toString('base64') } },
    webhookWithSecret(namespace, secret),
    // Before the replicas, which on their first start wait for its reports if it is there.
    ...(installation.node ? [workload('node.yaml', installation, bundleName)] : []),
    workload('server.yaml', installation, bundleName),
  ];
  return objects;
}
