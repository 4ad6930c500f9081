import { randomBytes } from 'node:crypto';
import { stringify } from 'yaml';
import type { Secret } from '../../server/own-certificate.js';
import { poll } from '../../server/waiting.js';
import type { Cluster } from '../../shared/cluster.js';
import { CONFIG_NAME, defaultConfigText } from '../../shared/config/source.js';
import { InputError, messageOf } from '../../shared/errors.js';
import { type Api, type KubeObject, METADATA_LIST } from '../../shared/kube/api.js';
import { listLoadBalancers } from '../../shared/kube/list-services.js';
import { checkVersion } from '../../shared/kube/network.js';
import { namespaceFromEnv, pathOf } from '../../shared/kube/paths.js';
import { OUR_CLASS } from '../../shared/kube/service.js';
import { diagnose, printDiagnoses } from '../inspect/doctor.js';
import { findOtherLoadBalancers } from '../inspect/other-load-balancers.js';
import { probeWebhook } from '../inspect/probe.js';
import { BUNDLE_LABEL, objectsOf, PATH_SECRET, pathOfObject, STOCK_IMAGE } from './objects.js';

export interface InstallOptions {
  image?: string;
  wait: boolean;
}

interface Deployment extends KubeObject {
  metadata: KubeObject['metadata'] & { generation: number };
  spec: { replicas: number; template: { spec: { containers: { image: string }[] } } };
  status: { observedGeneration?: number; replicas?: number; updatedReplicas?: number; availableReplicas?: number };
}

const WAIT_SECONDS = 300;

const newSecret = (): string => randomBytes(24).toString('hex');

/** Prints the YAML. It works with no cluster too, and never shows an installed secret. */
export async function printInstallation(
  connect: () => Cluster,
  { image = STOCK_IMAGE }: InstallOptions,
): Promise<void> {
  let defaultClass = true;
  try {
    defaultClass = await isAlone(connect().api);
  } catch (error) {
    console.error(`Could not look for another load balancer: ${messageOf(error)}`);
  }
  const objects = objectsOf({
    namespace: namespaceFromEnv(),
    image,
    secret: newSecret(),
    config: defaultConfigText(defaultClass),
  });
  console.log(
    objects
      .map((object) => stringify(object, { lineWidth: 0, aliasDuplicateObjects: false }))
      .join('---\n')
      .trimEnd(),
  );
}

/** Gives whether portlease works afterwards. */
export async function install(cluster: Cluster, options: InstallOptions): Promise<boolean> {
  const { api, namespace } = cluster;
  const tooOld = await checkVersion(api);
  if (tooOld) throw new InputError(tooOld);
  const namespacePath = pathOf('Namespace', undefined, namespace);
  if (!(await poll(60, async () => !(await api.get<KubeObject>(namespacePath))?.metadata.deletionTimestamp, 500))) {
    throw new InputError(`the namespace ${namespace} is still being deleted: run this again once it is gone`);
  }

  const deploymentPath = pathOf('Deployment', namespace, 'portlease');
  const [hasNamespace, hasConfig, stored, deployed] = await Promise.all([
    api.get(namespacePath),
    api.get(pathOf('ConfigMap', namespace, CONFIG_NAME)),
    api.get<Secret>(pathOf('Secret', namespace, PATH_SECRET)),
    api.get<Deployment>(deploymentPath),
  ]);
  if (deployed?.metadata.annotations?.['meta.helm.sh/release-name']) {
    throw new InputError('Helm installed this portlease: upgrade it with helm upgrade');
  }
  // This throws where a ledger has lost its config, which the defaults must not quietly replace.
  if (!hasConfig) await cluster.config.get(true);
  const objects = objectsOf({
    namespace,
    image: options.image ?? deployed?.spec.template.spec.containers[0]?.image ?? STOCK_IMAGE,
    secret: Buffer.from(stored?.data?.secret ?? '', 'base64').toString() || newSecret(),
    config: defaultConfigText(Boolean(hasConfig) || (await isAlone(api))),
  });
  for (const object of objects) {
    // A namespace that was there is not marked as portlease's, so that uninstall leaves it.
    const keep = object.kind === 'Namespace' ? hasNamespace : object.metadata.name === CONFIG_NAME && hasConfig;
    if (!keep) await api.apply(pathOfObject(object), object);
    console.log(`${object.kind?.toLowerCase()}/${object.metadata.name} ${keep ? 'kept' : 'applied'}`);
  }
  if (!options.wait) return true;

  console.log('Waiting for the replicas...');
  if (!(await poll(WAIT_SECONDS, async () => isRolledOut(await api.get<Deployment>(deploymentPath)), 500))) {
    throw new InputError(`the replicas were not ready in ${WAIT_SECONDS} s: see kubectl -n ${namespace} describe pods`);
  }
  const query = { labelSelector: BUNDLE_LABEL };
  for (const { metadata } of await api.list<KubeObject>(pathOf('ConfigMap', namespace), {
    query,
    accept: METADATA_LIST,
  })) {
    const inUse = objects.some((object) => object.metadata.name === metadata.name);
    if (!inUse) await api.delete(pathOf('ConfigMap', namespace, metadata.name));
  }
  await poll(30, async () => (await probeWebhook(api)).called, 500);
  const diagnoses = await diagnose(cluster);
  console.log();
  printDiagnoses(diagnoses, 'table');
  return diagnoses.every(({ level }) => level !== 'failure');
}

/** Whether no other load balancer is there. If one is, this says how to switch. */
async function isAlone(api: Api): Promise<boolean> {
  const rivals = await findOtherLoadBalancers(api, await listLoadBalancers(api));
  if (rivals.length === 0) return true;
  console.error(`Found another load balancer: ${rivals.join(', ')}.
So defaultClass is false, and portlease serves only Services with loadBalancerClass: ${OUR_CLASS}.
To switch over, turn the other off, then set defaultClass: true and takeOver: true with
  kubectl -n ${namespaceFromEnv()} edit configmap ${CONFIG_NAME}`);
  return false;
}

function isRolledOut(deployment?: Deployment): boolean {
  if (!deployment || deployment.status.observedGeneration !== deployment.metadata.generation) return false;
  const { replicas, updatedReplicas, availableReplicas } = deployment.status;
  return [replicas, updatedReplicas, availableReplicas].every((count) => count === deployment.spec.replicas);
}
