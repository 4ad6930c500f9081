import { readdirSync, readFileSync } from 'node:fs';
import { parseAllDocuments } from 'yaml';
import { packaged } from '../../server/package-root.js';
import { clientConfigOf } from '../../server/webhook.js';
import { CONFIG_KEY, CONFIG_NAME } from '../../shared/config/source.js';
import type { ConfigMap, Deployment, KubeObject, Service, WebhookConfiguration } from '../../shared/kube/objects.js';
import type { Kind } from '../../shared/kube/paths.js';
import { pathOf } from '../../shared/kube/paths.js';
import { portsOf } from '../../shared/kube/service.js';
import type { Workload } from './bundle.js';
import { bundleObjects, LABELS, withCodeMounted } from './bundle.js';
import type { ImageChoice } from './image.js';
import { DEFAULT_IMAGE, releaseImage, STOCK_IMAGE } from './image.js';

export { STOCK_IMAGE } from './image.js';

export const POLICY_NAME = 'portlease-companions';
const WEBHOOK_FILES = { 'check-config': 'deploy/chart/config-webhook.yaml', 'assign-ports': 'webhook-config.yaml' };
export const WEBHOOK_ROUTES = Object.keys(WEBHOOK_FILES) as (keyof typeof WEBHOOK_FILES)[];

export interface Installation extends ImageChoice {
  namespace: string;
  config: string;
  /** Set to run fewer than the usual two. */
  replicas?: number;
  /** Whether to run `portlease node` on each node. */
  node: boolean;
  /** Whether portlease may read all ConfigMaps, and write those that it publishes. */
  publish: boolean;
  page?: boolean;
  /** OpenShift and MicroShift give each namespace its own range of user ids, and refuse any other. */
  assignsUserIds: boolean;
}

export function serviceAccountUser(namespace: string): string {
  return `system:serviceaccount:${namespace}:portlease`;
}

export function pathOfObject({ kind, metadata }: KubeObject): string {
  return pathOf(kind as Kind, metadata.namespace, metadata.name);
}

function readObjects(file: string, namespace: string): KubeObject[] {
  const text = readFileSync(file, 'utf8').replaceAll('portlease-system', namespace);
  return parseAllDocuments(text).map((document) => document.toJS() as KubeObject);
}

/** The objects that need only the namespace filled in. The chart renders the same files. */
export function baseObjects(namespace: string): KubeObject[] {
  const folder = ['deploy', 'chart', 'base'];
  return readdirSync(packaged(...folder))
    .sort()
    .flatMap((name) => readObjects(packaged(...folder, name), namespace));
}

export function isForPublishing({ metadata }: KubeObject): boolean {
  return metadata.name === 'portlease-publish';
}

/** `client` replaces the way in which the API server reaches the webhook. */
export function webhookConfiguration(
  namespace: string,
  client?: object,
  route: keyof typeof WEBHOOK_FILES = 'assign-ports',
): WebhookConfiguration {
  const [configuration] = readObjects(packaged(WEBHOOK_FILES[route]), namespace) as [WebhookConfiguration];
  for (const webhook of configuration.webhooks ?? []) webhook.clientConfig = client ?? webhook.clientConfig;
  return configuration;
}

/** The replicas write each path, with a secret at its end. */
function webhooksWithNoPath(namespace: string): WebhookConfiguration[] {
  return WEBHOOK_ROUTES.map((route) => {
    const configuration = webhookConfiguration(namespace, undefined, route);
    const { service } = clientConfigOf(configuration);
    if (service) service.path = undefined;
    return configuration;
  });
}

function imageOf({ image, stockImage }: ImageChoice): string {
  return image ?? stockImage ?? releaseImage() ?? STOCK_IMAGE;
}

function mountsCode(choice: ImageChoice): boolean {
  return imageOf(choice) !== releaseImage();
}

/** The chart fills in the same file with its own values. */
function workload(name: Workload, installation: Installation): Deployment {
  const { namespace, image, assignsUserIds } = installation;
  const [object] = readObjects(packaged('deploy/chart/workloads', `${name}.yaml`), namespace) as [Deployment];
  const template = object.spec?.template;
  if (template?.spec && mountsCode(installation)) template.spec = withCodeMounted(template.spec, name);
  for (const container of template?.spec?.containers ?? []) container.image = imageOf(installation);
  object.metadata.annotations = {
    ...object.metadata.annotations,
    [DEFAULT_IMAGE]: image ? 'none' : imageOf(installation),
  };
  if (assignsUserIds)
    Object.assign(template?.spec?.securityContext ?? {}, { runAsUser: undefined, runAsGroup: undefined });
  return object;
}

export function pageService(namespace: string): Service {
  return readObjects(packaged('deploy/chart/workloads/page.yaml'), namespace)[0] as Service;
}

/** In the order in which to apply them. */
export function objectsOf(installation: Installation): KubeObject[] {
  const { namespace, config } = installation;
  const configMap: ConfigMap = {
    apiVersion: 'v1',
    kind: 'ConfigMap',
    metadata: { name: CONFIG_NAME, namespace, labels: LABELS },
    data: { [CONFIG_KEY]: config },
  };
  const server = workload('server', installation);
  if (server.spec && installation.replicas) server.spec.replicas = installation.replicas;
  const page = installation.page ? pageService(namespace) : undefined;
  if (page) server.spec?.template.spec?.containers[0]?.args?.push(`--page-port=${portsOf(page)[0]?.targetPort}`);

  // The svclb pods need host ports and NET_ADMIN, and the agent and `portlease node` the host's network.
  const namespaceLabels = { ...LABELS, 'pod-security.kubernetes.io/enforce': 'privileged' };
  return [
    { apiVersion: 'v1', kind: 'Namespace', metadata: { name: namespace, labels: namespaceLabels } },
    ...baseObjects(namespace).filter((object) => installation.publish || !isForPublishing(object)),
    configMap,
    ...(mountsCode(installation) ? bundleObjects(namespace) : []),
    ...webhooksWithNoPath(namespace),
    // Before the replicas, which on their first start wait for its reports if it is there.
    ...(installation.node ? [workload('node', installation)] : []),
    server,
    ...(page ? [page] : []),
  ];
}
