import { stringify } from 'yaml';
import { poll } from '../../server/waiting.js';
import { clientConfigOf } from '../../server/webhook.js';
import { probeWebhook } from '../../shared/admission/probe.js';
import { listNodes } from '../../shared/cluster/network.js';
import { defaultConfigText } from '../../shared/config/first-config.js';
import { ConfigError } from '../../shared/config/parse.js';
import { CONFIG_KEY, CONFIG_NAME } from '../../shared/config/source.js';
import type { Api } from '../../shared/kube/api.js';
import type { DaemonSet, Deployment, WebhookConfiguration } from '../../shared/kube/objects.js';
import { namespaceFromEnv, pathOf } from '../../shared/kube/paths.js';
import { checkVersion } from '../../shared/kube/version.js';
import { describeProblem } from '../../shared/messages/problems.js';
import type { Parts, Portlease } from '../../shared/portlease.js';
import { NODE_DAEMONSET } from '../../shared/records/used-ports.js';
import { InputError, messageOf, printable } from '../../shared/util/errors.js';
import { diagnose, printDiagnoses } from '../inspect/doctor.js';
import { pruneBundles } from '../installation/bundle.js';
import { checkCanLeaveHelm, helmReleaseOf, leaveHelm } from '../installation/from-helm.js';
import { allowNodePods, whyPodIsRefused } from '../installation/node-pods.js';
import type { Installation } from '../installation/objects.js';
import { baseObjects, isForPublishing, objectsOf, pathOfObject, STOCK_IMAGE } from '../installation/objects.js';
import { firstConfig } from './first-config.js';

export interface InstallOptions {
  image?: string;
  wait: boolean;
  node: boolean;
  publish: boolean;
  fromHelm?: boolean;
}

const WAIT_SECONDS = 300;

/** What to install, keeping the config and the image of an installation that is there. */
async function installationFor(
  cluster: Parts<'api' | 'namespace' | 'config'>,
  { image, node, publish }: InstallOptions,
): Promise<Installation> {
  const { api, namespace } = cluster;
  const [config, deployed, stored, securityApi, nodes] = await Promise.all([
    api.get(pathOf('ConfigMap', namespace, CONFIG_NAME)),
    api.get(pathOf('Deployment', namespace, 'portlease')),
    api.get(pathOf('Namespace', undefined, 'default')),
    api.get('/apis/security.openshift.io/v1'),
    listNodes(api),
  ]);
  // This throws where Services or a ledger have lost their config, which the defaults must not quietly replace.
  if (!config) await cluster.config.get(true);
  return {
    namespace,
    node,
    publish,
    image: image ?? deployed?.spec?.template.spec?.containers[0]?.image ?? STOCK_IMAGE,
    // A second replica on the same node would fail with the first, and a rolling update starts one anyway.
    replicas: nodes.length === 1 ? 1 : undefined,
    config: config ? (config.data?.[CONFIG_KEY] ?? '') : await firstConfig(api, namespace),
    assignsUserIds:
      securityApi !== undefined || stored?.metadata.annotations?.['openshift.io/sa.scc.uid-range'] !== undefined,
  };
}

/** Prints the YAML. It works with no cluster too, and holds no secret. */
export async function printInstallation(connect: () => Portlease, options: InstallOptions): Promise<void> {
  let installation: Installation;
  try {
    installation = await installationFor(connect(), options);
  } catch (error) {
    if (error instanceof ConfigError) throw error;
    console.error(
      `Could not look for a config or another load balancer, so this has the default config: ${messageOf(error)}`,
    );
    const { image = STOCK_IMAGE, node, publish } = options;
    installation = {
      namespace: namespaceFromEnv(),
      image,
      node,
      publish,
      config: defaultConfigText(),
      assignsUserIds: false,
    };
  }
  const objects = objectsOf(installation);
  console.log(
    objects
      .map((object) => stringify(object, { lineWidth: 0, aliasDuplicateObjects: false }))
      .join('---\n')
      .trimEnd(),
  );
}

/** Returns whether portlease works afterwards. */
export async function install(cluster: Portlease, options: InstallOptions): Promise<boolean> {
  const { api, namespace } = cluster;
  const tooOld = await checkVersion(api);
  if (tooOld) throw new InputError(describeProblem(tooOld));
  const namespacePath = pathOf('Namespace', undefined, namespace);
  if (!(await poll(60, async () => !(await api.get(namespacePath))?.metadata.deletionTimestamp, 500))) {
    throw new InputError(`the namespace ${namespace} is still being deleted: run this again once it is gone`);
  }

  const deploymentPath = pathOf('Deployment', namespace, 'portlease');
  const [hasNamespace, hasConfig, deployed] = await Promise.all([
    api.get(namespacePath),
    api.get(pathOf('ConfigMap', namespace, CONFIG_NAME)),
    api.get(deploymentPath),
  ]);
  const release = deployed && helmReleaseOf(deployed);
  if (release && !options.fromHelm) {
    throw new InputError(
      'Helm installed this portlease: upgrade it with helm upgrade, or take it over with --from-helm',
    );
  }
  if (release) await checkCanLeaveHelm(api, deployed);
  const objects = objectsOf(await installationFor(cluster, options));
  for (const object of objects) {
    if (object.kind?.endsWith('WebhookConfiguration')) await keepPath(api, object as WebhookConfiguration);
    const refusal = object.kind === 'DaemonSet' && (await whyPodIsRefused(api, object as DaemonSet));
    if (refusal) {
      console.error(
        `The cluster refuses portlease node's pods, so programs that listen on a node are not seen: ${printable(refusal)}\nTo allow them, run this and install again:\n  ${allowNodePods(namespace)}`,
      );
      continue;
    }
    // A namespace that was there is not marked as portlease's, so that uninstall leaves it.
    const keep = object.kind === 'Namespace' ? hasNamespace : object.metadata.name === CONFIG_NAME && hasConfig;
    if (!keep) await api.apply(pathOfObject(object), object);
    console.log(`${object.kind?.toLowerCase()}/${object.metadata.name} ${keep ? 'kept' : 'applied'}`);
  }
  if (release) await leaveHelm(api, namespace, release, objects);
  if (!options.node) await api.delete(pathOf('DaemonSet', namespace, NODE_DAEMONSET));
  if (!options.publish)
    for (const object of baseObjects(namespace).filter(isForPublishing)) await api.delete(pathOfObject(object));
  await suggestHostNames(cluster);
  if (!options.wait) return true;

  console.log('Waiting for the replicas...');
  if (!(await poll(WAIT_SECONDS, async () => isRolledOut(await api.get(deploymentPath)), 500))) {
    throw new InputError(`the replicas were not ready in ${WAIT_SECONDS} s: see kubectl -n ${namespace} describe pods`);
  }
  await pruneBundles(api, namespace);
  await poll(30, async () => (await probeWebhook(api)).called, 500);
  if (await cluster.records.hasNodeDaemonSet()) {
    await poll(
      60,
      async () => (await cluster.state.get({ evenIfBroken: true })).usedPorts.unreported().length === 0,
      500,
    );
  }
  const diagnoses = await diagnose(cluster);
  console.log();
  printDiagnoses(diagnoses, 'table');
  return diagnoses.every(({ level }) => level !== 'failure');
}

async function suggestHostNames({ api, namespace, config }: Parts<'api' | 'namespace' | 'config'>): Promise<void> {
  config.forget();
  const [classes, stored] = await Promise.all([api.listMetadata(pathOf('IngressClass')), config.getOrNone(true)]);
  if (classes.length === 0 || stored.config.pools.some(({ hostNames }) => hostNames)) return;
  console.log(
    `This cluster has an ingress controller. To serve web apps at http://SERVICE.local, add this to the pool in ${namespace}/${CONFIG_NAME}:\n  hostNames: { domain: local, namespaces: ["*"] }`,
  );
}

/** The running replicas keep being called while the new ones start. */
async function keepPath(api: Api, configuration: WebhookConfiguration): Promise<void> {
  const stored = await api.get<WebhookConfiguration>(pathOfObject(configuration));
  const { service } = clientConfigOf(configuration);
  if (service && stored) service.path = clientConfigOf(stored).service?.path;
}

function isRolledOut(deployment?: Deployment): boolean {
  if (!deployment?.status || deployment.status.observedGeneration !== deployment.metadata.generation) return false;
  const { replicas, updatedReplicas, availableReplicas } = deployment.status;
  return [replicas, updatedReplicas, availableReplicas].every((count) => count === deployment.spec?.replicas);
}
