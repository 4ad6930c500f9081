import { PAGE_SERVICE } from '../../features/page/index.js';
import { hasNodeDaemonSet } from '../../features/used-ports/cluster-record.js';
import { clientConfigOf } from '../../server/webhook.js';
import { probeWebhook } from '../../shared/admission/probe.js';
import { CONFIG_NAME } from '../../shared/config/source.js';
import type { Api } from '../../shared/kube/api.js';
import type { DaemonSet, Deployment, KubeObject, WebhookConfiguration } from '../../shared/kube/objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import type { Parts } from '../../shared/portlease.js';
import { NODE_DAEMONSET } from '../../shared/records/used-ports.js';
import { InputError, printable } from '../../shared/util/errors.js';
import { pruneBundles } from '../installation/bundle.js';
import { leaveHelm } from '../installation/from-helm.js';
import { allowNodePods, whyPodIsRefused } from '../installation/node-pods.js';
import type { Installation } from '../installation/objects.js';
import { baseObjects, isForPublishing, objectsOf, pathOfObject } from '../installation/objects.js';
import { someOf, waitFor } from '../io/terminal.js';

const WAIT_SECONDS = 300;

interface ApplyOptions {
  release?: string;
  verbose?: boolean;
  /** Waits for the new replicas. */
  afterApplying?(): Promise<void>;
}

/** Applies the objects. A namespace or a config that is there stays as it is. */
export async function applyInstallation(
  api: Api,
  installation: Installation,
  { release, verbose, afterApplying }: ApplyOptions,
): Promise<void> {
  const { namespace } = installation;
  const objects = objectsOf(installation);
  const apply = async (object: KubeObject): Promise<void> => {
    const outcome = await applyObject(api, object, namespace);
    if (verbose && outcome !== 'refused')
      console.log(`${object.kind?.toLowerCase()}/${object.metadata.name} ${outcome}`);
  };
  const page = objects.find(({ metadata }) => metadata.name === PAGE_SERVICE);
  for (const object of objects.filter((each) => each !== page)) await apply(object);
  if (release) await leaveHelm(api, namespace, release, objects);
  if (!installation.node) await api.delete(pathOf('DaemonSet', namespace, NODE_DAEMONSET));
  if (!installation.publish)
    for (const object of baseObjects(namespace).filter(isForPublishing)) await api.delete(pathOfObject(object));
  await afterApplying?.();
  // Last, since the replicas of an earlier release would forward it on public addresses too.
  if (page) await apply(page);
}

async function applyObject(api: Api, object: KubeObject, namespace: string): Promise<'applied' | 'kept' | 'refused'> {
  if (object.kind?.endsWith('WebhookConfiguration')) await keepPath(api, object as WebhookConfiguration);
  const refusal = object.kind === 'DaemonSet' && (await whyPodIsRefused(api, object as DaemonSet));
  if (refusal) {
    console.error(
      `The cluster refuses portlease node's pods, so programs that listen on a node are not seen: ${printable(refusal)}\nTo allow them, run this and install again:\n  ${allowNodePods(namespace)}`,
    );
    return 'refused';
  }
  // A namespace that was there is not marked as portlease's, so that uninstall leaves it.
  const mayBeKept = object.kind === 'Namespace' || object.metadata.name === CONFIG_NAME;
  if (mayBeKept && (await api.get(pathOfObject(object)))) return 'kept';
  await api.apply(pathOfObject(object), object);
  return 'applied';
}

/** Waits until the new pods do their work. */
export async function awaitRollout({ api, namespace, state }: Parts<'api' | 'namespace' | 'state'>): Promise<void> {
  const path = pathOf('Deployment', namespace, 'portlease');
  if (
    await waitFor(WAIT_SECONDS, async () =>
      isRolledOut(await api.get(path)) ? undefined : "portlease's pods to start",
    )
  )
    throw new InputError(`the replicas were not ready in ${WAIT_SECONDS} s: see kubectl -n ${namespace} describe pods`);
  await pruneBundles(api, namespace);
  await waitFor(30, async () => ((await probeWebhook(api)).called ? undefined : 'the API server to call the webhook'));
  if (!(await hasNodeDaemonSet(api, namespace))) return;
  await waitFor(60, async () => {
    const nodes = (await state.get({ evenIfBroken: true })).usedPorts.unreported();
    return nodes.length > 0 ? `${someOf(nodes)} to report the ports in use` : undefined;
  });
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
