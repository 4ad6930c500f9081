import { randomBytes } from 'node:crypto';
import { stringify } from 'yaml';
import { poll } from '../../server/waiting.js';
import { probeWebhook } from '../../shared/admission/probe.js';
import type { Cluster } from '../../shared/cluster.js';
import { ConfigError } from '../../shared/config/parse.js';
import { CONFIG_KEY, CONFIG_NAME, defaultConfigText } from '../../shared/config/source.js';
import { InputError, messageOf, printable } from '../../shared/errors.js';
import type { Api } from '../../shared/kube/api.js';
import { isRefusal } from '../../shared/kube/api-error.js';
import { listNodes } from '../../shared/kube/network.js';
import type { DaemonSet, Deployment } from '../../shared/kube/objects.js';
import { namespaceFromEnv, pathOf } from '../../shared/kube/paths.js';
import { checkVersion } from '../../shared/kube/version.js';
import { describeProblem } from '../../shared/messages/problems.js';
import { NODE_DAEMONSET } from '../../shared/used-ports/record.js';
import { diagnose, printDiagnoses } from '../inspect/doctor.js';
import { pruneBundles } from './bundle.js';
import { firstConfig } from './first-config.js';
import type { Installation } from './objects.js';
import { baseObjects, isForPublishing, objectsOf, PATH_SECRET, pathOfObject, STOCK_IMAGE } from './objects.js';

export interface InstallOptions {
  image?: string;
  wait: boolean;
  node: boolean;
  publish: boolean;
}

const WAIT_SECONDS = 300;

const newSecret = (): string => randomBytes(24).toString('hex');

/** What to install, keeping the config and the image of an installation that is there. */
async function installationFor(cluster: Cluster, { image, node, publish }: InstallOptions): Promise<Installation> {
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
    secret: newSecret(),
    config: config ? (config.data?.[CONFIG_KEY] ?? '') : await firstConfig(api, namespace),
    assignsUserIds:
      securityApi !== undefined || stored?.metadata.annotations?.['openshift.io/sa.scc.uid-range'] !== undefined,
  };
}

/** Prints the YAML. It works with no cluster too, and never shows an installed secret. */
export async function printInstallation(connect: () => Cluster, options: InstallOptions): Promise<void> {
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
      secret: newSecret(),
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
export async function install(cluster: Cluster, options: InstallOptions): Promise<boolean> {
  const { api, namespace } = cluster;
  const tooOld = await checkVersion(api);
  if (tooOld) throw new InputError(describeProblem(tooOld));
  const namespacePath = pathOf('Namespace', undefined, namespace);
  if (!(await poll(60, async () => !(await api.get(namespacePath))?.metadata.deletionTimestamp, 500))) {
    throw new InputError(`the namespace ${namespace} is still being deleted: run this again once it is gone`);
  }

  const deploymentPath = pathOf('Deployment', namespace, 'portlease');
  const [hasNamespace, hasConfig, stored, deployed] = await Promise.all([
    api.get(namespacePath),
    api.get(pathOf('ConfigMap', namespace, CONFIG_NAME)),
    api.get(pathOf('Secret', namespace, PATH_SECRET)),
    api.get(deploymentPath),
  ]);
  if (deployed?.metadata.annotations?.['meta.helm.sh/release-name']) {
    throw new InputError('Helm installed this portlease: upgrade it with helm upgrade');
  }
  const installation = await installationFor(cluster, options);
  const objects = objectsOf({
    ...installation,
    secret: Buffer.from(stored?.data?.secret ?? '', 'base64').toString() || installation.secret,
  });
  for (const object of objects) {
    const refusal = object.kind === 'DaemonSet' && (await whyPodIsRefused(api, object as DaemonSet));
    if (refusal) {
      console.error(
        `The cluster refuses portlease node's pods, so programs that listen on a node are not seen: ${printable(refusal)}`,
      );
      continue;
    }
    // A namespace that was there is not marked as portlease's, so that uninstall leaves it.
    const keep = object.kind === 'Namespace' ? hasNamespace : object.metadata.name === CONFIG_NAME && hasConfig;
    if (!keep) await api.apply(pathOfObject(object), object);
    console.log(`${object.kind?.toLowerCase()}/${object.metadata.name} ${keep ? 'kept' : 'applied'}`);
  }
  if (!options.node) await api.delete(pathOf('DaemonSet', namespace, NODE_DAEMONSET));
  if (!options.publish)
    for (const object of baseObjects(namespace).filter(isForPublishing)) await api.delete(pathOfObject(object));
  if (!options.wait) return true;

  console.log('Waiting for the replicas...');
  if (!(await poll(WAIT_SECONDS, async () => isRolledOut(await api.get(deploymentPath)), 500))) {
    throw new InputError(`the replicas were not ready in ${WAIT_SECONDS} s: see kubectl -n ${namespace} describe pods`);
  }
  await pruneBundles(api, namespace);
  await poll(30, async () => (await probeWebhook(api)).called, 500);
  if (await cluster.usedPorts.hasNodeDaemonSet()) {
    await poll(60, async () => (await cluster.state({ evenIfBroken: true })).usedPorts.unreported().length === 0, 500);
  }
  const diagnoses = await diagnose(cluster);
  console.log();
  printDiagnoses(diagnoses, 'table');
  return diagnoses.every(({ level }) => level !== 'failure');
}

/** A DaemonSet is accepted even if its pods won't be, so this tries one of them as a dry run. */
async function whyPodIsRefused(api: Api, { metadata, spec }: DaemonSet): Promise<string | undefined> {
  const pod = {
    metadata: { ...spec?.template.metadata, generateName: `${metadata.name}-` },
    spec: spec?.template.spec,
  };
  try {
    // As the controller, since OpenShift would let an admin's own pod through.
    await api
      .as('system:serviceaccount:kube-system:daemon-set-controller')
      .create(pathOf('Pod', metadata.namespace), pod, { query: { dryRun: 'All' } });
    return undefined;
  } catch (error) {
    if (!isRefusal(error)) throw error;
    return error.message;
  }
}

function isRolledOut(deployment?: Deployment): boolean {
  if (!deployment?.status || deployment.status.observedGeneration !== deployment.metadata.generation) return false;
  const { replicas, updatedReplicas, availableReplicas } = deployment.status;
  return [replicas, updatedReplicas, availableReplicas].every((count) => count === deployment.spec?.replicas);
}
