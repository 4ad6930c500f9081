import { InputError, quote } from '../errors.js';
import { isLabelName, splitKey } from './service.js';

const RBAC = '/apis/rbac.authorization.k8s.io/v1';
const ADMISSION = '/apis/admissionregistration.k8s.io/v1';

const RESOURCES = {
  ConfigMap: ['/api/v1', 'configmaps'],
  Event: ['/api/v1', 'events'],
  Namespace: ['/api/v1', 'namespaces'],
  Node: ['/api/v1', 'nodes'],
  Pod: ['/api/v1', 'pods'],
  Secret: ['/api/v1', 'secrets'],
  Service: ['/api/v1', 'services'],
  ServiceAccount: ['/api/v1', 'serviceaccounts'],
  DaemonSet: ['/apis/apps/v1', 'daemonsets'],
  Deployment: ['/apis/apps/v1', 'deployments'],
  Lease: ['/apis/coordination.k8s.io/v1', 'leases'],
  PodDisruptionBudget: ['/apis/policy/v1', 'poddisruptionbudgets'],
  SubjectAccessReview: ['/apis/authorization.k8s.io/v1', 'subjectaccessreviews'],
  SelfSubjectAccessReview: ['/apis/authorization.k8s.io/v1', 'selfsubjectaccessreviews'],
  Role: [RBAC, 'roles'],
  RoleBinding: [RBAC, 'rolebindings'],
  ClusterRole: [RBAC, 'clusterroles'],
  ClusterRoleBinding: [RBAC, 'clusterrolebindings'],
  MutatingWebhookConfiguration: [ADMISSION, 'mutatingwebhookconfigurations'],
  ValidatingAdmissionPolicy: [ADMISSION, 'validatingadmissionpolicies'],
  ValidatingAdmissionPolicyBinding: [ADMISSION, 'validatingadmissionpolicybindings'],
} as const;

export type Kind = keyof typeof RESOURCES;

export function pathOf(kind: Kind, namespace?: string, name?: string): string {
  const [group, plural] = RESOURCES[kind];
  const scope = namespace ? `/namespaces/${encodeURIComponent(namespace)}` : '';
  return `${group}${scope}/${plural}${name ? `/${encodeURIComponent(name)}` : ''}`;
}

export function servicePath(holder: string): string {
  const { namespace, name } = splitKey(holder);
  return pathOf('Service', namespace, name);
}

/** portlease's own namespace. */
export function namespaceFromEnv(): string {
  const namespace = process.env.PORTLEASE_NAMESPACE?.trim() || 'portlease-system';
  if (!isLabelName(namespace))
    throw new InputError(`PORTLEASE_NAMESPACE is ${quote(namespace)}: set it to a namespace's name`);
  return namespace;
}
