import { InputError, quote } from '../util/errors.js';
import type { ObjectOfKind, Service } from './objects.js';
import type { ServiceKey } from './service.js';
import { isLabelName, splitKey } from './service.js';

export type Kind = keyof ObjectOfKind;

/** An API path. Its type parameter tells the compiler what kind of object is there. */
export type Path<T> = string & { readonly objectType?: T };

const RBAC = '/apis/rbac.authorization.k8s.io/v1';
const ADMISSION = '/apis/admissionregistration.k8s.io/v1';

const GATEWAY = '/apis/gateway.networking.k8s.io/v1';
const TRAEFIK = '/apis/traefik.io/v1alpha1';

const RESOURCES = {
  ConfigMap: ['/api/v1', 'configmaps'],
  Event: ['/api/v1', 'events'],
  Namespace: ['/api/v1', 'namespaces'],
  Node: ['/api/v1', 'nodes'],
  Pod: ['/api/v1', 'pods'],
  ResourceQuota: ['/api/v1', 'resourcequotas'],
  Secret: ['/api/v1', 'secrets'],
  Service: ['/api/v1', 'services'],
  ServiceAccount: ['/api/v1', 'serviceaccounts'],
  DaemonSet: ['/apis/apps/v1', 'daemonsets'],
  Deployment: ['/apis/apps/v1', 'deployments'],
  ReplicaSet: ['/apis/apps/v1', 'replicasets'],
  EndpointSlice: ['/apis/discovery.k8s.io/v1', 'endpointslices'],
  DNSEndpoint: ['/apis/externaldns.k8s.io/v1alpha1', 'dnsendpoints'],
  Certificate: ['/apis/cert-manager.io/v1', 'certificates'],
  ClusterIssuer: ['/apis/cert-manager.io/v1', 'clusterissuers'],
  Ingress: ['/apis/networking.k8s.io/v1', 'ingresses'],
  IngressClass: ['/apis/networking.k8s.io/v1', 'ingressclasses'],
  IngressRoute: [TRAEFIK, 'ingressroutes'],
  IngressRouteTCP: [TRAEFIK, 'ingressroutetcps'],
  TraefikService: [TRAEFIK, 'traefikservices'],
  Gateway: [GATEWAY, 'gateways'],
  GatewayClass: [GATEWAY, 'gatewayclasses'],
  ListenerSet: [GATEWAY, 'listenersets'],
  XListenerSet: ['/apis/gateway.networking.x-k8s.io/v1alpha1', 'xlistenersets'],
  HTTPRoute: [GATEWAY, 'httproutes'],
  GRPCRoute: [GATEWAY, 'grpcroutes'],
  TLSRoute: [GATEWAY, 'tlsroutes'],
  CustomResourceDefinition: ['/apis/apiextensions.k8s.io/v1', 'customresourcedefinitions'],
  StatefulSet: ['/apis/apps/v1', 'statefulsets'],
  Lease: ['/apis/coordination.k8s.io/v1', 'leases'],
  PodDisruptionBudget: ['/apis/policy/v1', 'poddisruptionbudgets'],
  SubjectAccessReview: ['/apis/authorization.k8s.io/v1', 'subjectaccessreviews'],
  SelfSubjectAccessReview: ['/apis/authorization.k8s.io/v1', 'selfsubjectaccessreviews'],
  Role: [RBAC, 'roles'],
  RoleBinding: [RBAC, 'rolebindings'],
  ClusterRole: [RBAC, 'clusterroles'],
  ClusterRoleBinding: [RBAC, 'clusterrolebindings'],
  MutatingWebhookConfiguration: [ADMISSION, 'mutatingwebhookconfigurations'],
  ValidatingWebhookConfiguration: [ADMISSION, 'validatingwebhookconfigurations'],
  ValidatingAdmissionPolicy: [ADMISSION, 'validatingadmissionpolicies'],
  ValidatingAdmissionPolicyBinding: [ADMISSION, 'validatingadmissionpolicybindings'],
} as const satisfies Record<Kind, [string, string]>;

export function pathOf<K extends Kind>(kind: K, namespace?: string, name?: string): Path<ObjectOfKind[K]> {
  const [group, plural] = RESOURCES[kind];
  const scope = namespace ? `/namespaces/${encodeURIComponent(namespace)}` : '';
  return `${group}${scope}/${plural}${name ? `/${encodeURIComponent(name)}` : ''}`;
}

export function statusPath<T>(path: Path<T>): Path<T> {
  return `${path}/status`;
}

export function servicePath(key: ServiceKey): Path<Service> {
  const { namespace, name } = splitKey(key);
  return pathOf('Service', namespace, name);
}

/** portlease's own namespace. */
export function namespaceFromEnv(): string {
  const namespace = process.env.PORTLEASE_NAMESPACE?.trim() || 'portlease-system';
  if (!isLabelName(namespace))
    throw new InputError(`PORTLEASE_NAMESPACE is ${quote(namespace)}: set it to a namespace's name`);
  return namespace;
}

export const UNFINISHED_PODS = { fieldSelector: 'status.phase!=Succeeded,status.phase!=Failed' };
