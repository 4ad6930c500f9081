import type { Api } from '../../shared/kube/api.js';
import { isRefusal } from '../../shared/kube/api-error.js';
import type { DaemonSet } from '../../shared/kube/objects.js';
import { pathOf } from '../../shared/kube/paths.js';

/** The command that lets the pods of `portlease node` use the host's network. */
export function allowNodePods(namespace: string): string {
  return `kubectl label namespace ${namespace} --overwrite pod-security.kubernetes.io/enforce=privileged`;
}

/** A DaemonSet is accepted even if its pods won't be, so this tries one of them as a dry run. */
export async function whyPodIsRefused(api: Api, { metadata, spec }: DaemonSet): Promise<string | undefined> {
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
