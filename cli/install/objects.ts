import { createHash } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { parseAllDocuments } from 'yaml';
import type { WebhookConfiguration } from '../../server/webhook.js';
import { CONFIG_KEY, CONFIG_NAME } from '../../shared/config/source.js';
import type { KubeObject } from '../../shared/kube/api.js';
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
}

export function serviceAccountUser(namespace: string): string {
  return `system:serviceaccount:${namespace}:portlease`;
}

export function pathOfObject({ kind, metadata }: KubeObject): string {
  return pathOf(kind as Kind, metadata.namespace, metadata.name);
}

function readObjects<T extends KubeObject>(file: string, namespace: string): T[] {
  const text = readFileSync(file, 'utf8').replaceAll('portlease-system', namespace);
  return parseAllDocuments(text).map((document) => document.toJS() as T);
}

/** The objects that need only the namespace filled in. The chart renders the same files. */
export function baseObjects(namespace: string): KubeObject[] {
  const folder = ['deploy', 'chart', 'base'];
  return readdirSync(packaged(...folder))
    .sort()
    .flatMap((name) => readObjects(packaged(...folder, name), namespace));
}

export function webhookConfiguration(namespace: string, secret?: string): WebhookConfiguration {
  const [webhook] = readObjects(packaged('webhook-config.yaml'), namespace) as [WebhookConfiguration];
  const { service } = webhook.webhooks[0].clientConfig;
  if (service && secret) service.path += `/${secret}`;
  return webhook;
}

/** In the order in which to apply them. */
export function objectsOf({ namespace, image, secret, config }: Installation): KubeObject[] {
  const named = (kind: string, name: string, labels = {}): KubeObject => ({
    apiVersion: 'v1',
    kind,
    metadata: { name, namespace, labels: { ...LABELS, ...labels } },
  });
  const bundle = readFileSync(packaged('deploy/chart/bundle/portlease.cjs.br'));
  const loader = readFileSync(packaged('deploy/chart/bundle/start.cjs'), 'utf8');
  // Named by content, so that an upgrade rolls the pods, and old ones keep their own code meanwhile.
  const bundleName = `portlease-bundle-${createHash('sha256').update(loader).update(bundle).digest('hex').slice(0, 10)}`;
  // The svclb pods and the agent need host ports and NET_ADMIN.
  const namespaceLabels = { ...LABELS, 'pod-security.kubernetes.io/enforce': 'privileged' };
  const objects = [
    { apiVersion: 'v1', kind: 'Namespace', metadata: { name: namespace, labels: namespaceLabels } },
    ...baseObjects(namespace),
    { ...named('ConfigMap', CONFIG_NAME), data: { [CONFIG_KEY]: config } },
    {
      ...named('ConfigMap', bundleName, { [BUNDLE_LABEL]: 'true' }),
      data: { 'start.cjs': loader },
      binaryData: { 'portlease.cjs.br': bundle.toString('base64') },
    },
    { ...named('Secret', PATH_SECRET), data: { secret: Buffer.from(secret).toString('base64') } },
    webhookConfiguration(namespace, secret),
    { ...named('Deployment', 'portlease'), apiVersion: 'apps/v1', spec: deploymentSpec(image, bundleName) },
  ];
  return objects;
}

function deploymentSpec(image: string, bundleName: string): object {
  const labels = { ...LABELS, 'app.kubernetes.io/component': 'server' };
  const probe = (path: string): object => ({ httpGet: { path, port: 'https', scheme: 'HTTPS' }, timeoutSeconds: 5 });
  const container = {
    name: 'portlease',
    image,
    imagePullPolicy: 'IfNotPresent',
    command: ['node', '/bundle/start.cjs'],
    args: ['serve', '--port=8443', '--drain-seconds=5', '--self-signed'],
    env: [
      { name: 'PORTLEASE_NAMESPACE', valueFrom: { fieldRef: { fieldPath: 'metadata.namespace' } } },
      { name: 'PORTLEASE_WEBHOOK_SECRET', valueFrom: { secretKeyRef: { name: PATH_SECRET, key: 'secret' } } },
    ],
    ports: [{ name: 'https', containerPort: 8443 }],
    startupProbe: { ...probe('/healthz'), periodSeconds: 1, failureThreshold: 120 },
    readinessProbe: { ...probe('/readyz'), periodSeconds: 5 },
    livenessProbe: { ...probe('/healthz'), periodSeconds: 20 },
    resources: { requests: { cpu: '20m', memory: '128Mi' } },
    securityContext: { readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: { drop: ['ALL'] } },
    volumeMounts: [{ name: 'bundle', mountPath: '/bundle', readOnly: true }],
  };
  return {
    replicas: 2,
    selector: { matchLabels: labels },
    strategy: { rollingUpdate: { maxUnavailable: 0, maxSurge: 1 } },
    template: {
      metadata: { labels },
      spec: {
        serviceAccountName: 'portlease',
        enableServiceLinks: false,
        securityContext: {
          runAsNonRoot: true,
          runAsUser: 1000,
          runAsGroup: 1000,
          seccompProfile: { type: 'RuntimeDefault' },
        },
        topologySpreadConstraints: [
          {
            maxSkew: 1,
            topologyKey: 'kubernetes.io/hostname',
            whenUnsatisfiable: 'ScheduleAnyway',
            labelSelector: { matchLabels: labels },
          },
        ],
        containers: [container],
        volumes: [{ name: 'bundle', configMap: { name: bundleName } }],
      },
    },
  };
}
