import type { Api } from '../../shared/kube/api.js';
import { pathOf } from '../../shared/kube/paths.js';

const KEEP_ALIVE = 'portlease-keep-alive';

/**
 * The policy portlease-route-annotations reads the config. Once the last policy that reads a ConfigMap is deleted, the API
 * server stops following ConfigMaps for any later policy, until it restarts. So where a later install is expected, one that
 * matches nothing takes its place.
 */
export async function leaveKeepAlivePolicy(api: Api): Promise<void> {
  const why =
    'It keeps the API server following ConfigMaps for admission policies. After deleting it, restart the API server.';
  const metadata = { name: KEEP_ALIVE, annotations: { 'kubernetes.io/description': why } };
  const nothing = { apiGroups: ['portlease.dev'], apiVersions: ['v1'], operations: ['CREATE'], resources: ['nothing'] };
  const policy = {
    paramKind: { apiVersion: 'v1', kind: 'ConfigMap' },
    matchConstraints: { resourceRules: [nothing] },
    validations: [{ expression: 'true' }],
  };
  const binding = {
    policyName: KEEP_ALIVE,
    paramRef: { name: 'none', parameterNotFoundAction: 'Allow' },
    validationActions: ['Audit'],
  };
  const apiVersion = 'admissionregistration.k8s.io/v1';
  for (const [kind, spec] of [
    ['ValidatingAdmissionPolicy', policy],
    ['ValidatingAdmissionPolicyBinding', binding],
  ] as const)
    await api.apply<object>(pathOf(kind, undefined, KEEP_ALIVE), { apiVersion, kind, metadata, spec });
}

export async function removeKeepAlivePolicy(api: Api): Promise<void> {
  for (const kind of ['ValidatingAdmissionPolicyBinding', 'ValidatingAdmissionPolicy'] as const)
    await api.delete(pathOf(kind, undefined, KEEP_ALIVE));
}
