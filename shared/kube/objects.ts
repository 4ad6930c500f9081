import type * as k8s from '@kubernetes/client-node';

/** One of client-node's models as it is in JSON, where a time is a string. */
type Json<T> = T extends Date ? string : T extends object ? { [Field in keyof T]: Json<T[Field]> } : T;

export type Metadata = Json<k8s.V1ObjectMeta> & { name: string };

/** A stored object always has a name. */
type Stored<T> = Omit<Json<T>, 'metadata'> & { metadata: Metadata };

export type KubeObject = Stored<k8s.KubernetesObject>;
export type ConfigMap = Stored<k8s.V1ConfigMap>;
export type DaemonSet = Stored<k8s.V1DaemonSet>;
export type Deployment = Stored<k8s.V1Deployment>;
export type EndpointSlice = Stored<k8s.V1EndpointSlice>;
export type IngressClass = Stored<k8s.V1IngressClass>;
/** The object. `Ingress` is an entry of a Service's status. */
export type KubeIngress = Stored<k8s.V1Ingress>;
export type KubeNode = Stored<k8s.V1Node>;
export type Pod = Stored<k8s.V1Pod>;
export type Secret = Stored<k8s.V1Secret>;
export type Role = Stored<k8s.V1Role>;
export type WebhookConfiguration = Stored<k8s.V1MutatingWebhookConfiguration>;

interface Port {
  port: number;
  protocol: 'TCP' | 'UDP' | 'SCTP';
}

// The API server defaults and validates `protocol`, which client-node types as any string or none.
export type ServicePort = Omit<k8s.V1ServicePort, 'protocol'> & Port;
export type Ingress = Omit<k8s.V1LoadBalancerIngress, 'ports'> & { ports?: (k8s.V1PortStatus & Port)[] };

export interface Service extends KubeObject {
  spec: Omit<k8s.V1ServiceSpec, 'ports'> & { ports?: ServicePort[] };
  status?: { loadBalancer?: { ingress?: Ingress[] }; conditions?: Condition[] };
}

export type Condition = Omit<k8s.V1Condition, 'lastTransitionTime'> & { lastTransitionTime: string };

export interface DnsRecord {
  dnsName: string;
  recordType: string;
  targets?: string[];
}

/** external-dns's custom resource. */
export interface DnsEndpoint extends KubeObject {
  spec?: { endpoints?: DnsRecord[] };
}

export interface ObjectOfKind {
  DNSEndpoint: DnsEndpoint;
  Ingress: KubeIngress;
  IngressClass: IngressClass;
  IngressRoute: KubeObject;
  IngressRouteTCP: KubeObject;
  TraefikService: KubeObject;
  Gateway: KubeObject;
  GatewayClass: KubeObject;
  Certificate: KubeObject;
  ClusterIssuer: KubeObject;
  ListenerSet: KubeObject;
  XListenerSet: KubeObject;
  HTTPRoute: KubeObject;
  GRPCRoute: KubeObject;
  TLSRoute: KubeObject;
  CustomResourceDefinition: KubeObject;
  StatefulSet: Stored<k8s.V1StatefulSet>;
  ConfigMap: ConfigMap;
  EndpointSlice: EndpointSlice;
  ReplicaSet: Stored<k8s.V1ReplicaSet>;
  ResourceQuota: Stored<k8s.V1ResourceQuota>;
  Event: Stored<k8s.CoreV1Event>;
  Namespace: Stored<k8s.V1Namespace>;
  Node: KubeNode;
  Pod: Pod;
  Secret: Secret;
  Service: Service;
  ServiceAccount: Stored<k8s.V1ServiceAccount>;
  DaemonSet: DaemonSet;
  Deployment: Deployment;
  Lease: Stored<k8s.V1Lease>;
  PodDisruptionBudget: Stored<k8s.V1PodDisruptionBudget>;
  SubjectAccessReview: Stored<k8s.V1SubjectAccessReview>;
  SelfSubjectAccessReview: Stored<k8s.V1SelfSubjectAccessReview>;
  Role: Role;
  RoleBinding: Stored<k8s.V1RoleBinding>;
  ClusterRole: Stored<k8s.V1ClusterRole>;
  ClusterRoleBinding: Stored<k8s.V1ClusterRoleBinding>;
  MutatingWebhookConfiguration: WebhookConfiguration;
  ValidatingWebhookConfiguration: Stored<k8s.V1ValidatingWebhookConfiguration>;
  ValidatingAdmissionPolicy: Stored<k8s.V1ValidatingAdmissionPolicy>;
  ValidatingAdmissionPolicyBinding: Stored<k8s.V1ValidatingAdmissionPolicyBinding>;
}

/** A JSON merge patch for a `T`: any field may be left out, and `null` removes it. */
export type MergePatch<T> = T extends (infer Item)[]
  ? MergePatch<Item>[]
  : T extends object
    ? { [Field in keyof T]?: MergePatch<T[Field]> | null }
    : T;

/** Whether a node or a pod has the condition Ready, or the one given. */
export function isReady({ status }: KubeNode | Pod, condition = 'Ready'): boolean {
  return status?.conditions?.some(({ type, status }) => type === condition && status === 'True') ?? false;
}

/** The versions of one resource grow with each write. */
export function versionNumber({ resourceVersion }: Partial<Metadata> = {}): number {
  return Number(resourceVersion) || 0;
}
