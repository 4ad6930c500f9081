import type { NamedPort } from '../allocator/annotations.js';
import { ASSIGNED_PORTS, parseAssigned } from '../allocator/annotations.js';
import type { Grant, Port } from '../allocator/ports.js';

export const OUR_CLASS = 'portlease.dev/lb';
export const COMPANION_CLASS = 'portlease.dev/companion';
export const FIELD_MANAGER = 'portlease';

export interface Metadata {
  name: string;
  namespace?: string;
  generateName?: string;
  uid?: string;
  resourceVersion?: string;
  creationTimestamp?: string;
  deletionTimestamp?: string;
  finalizers?: string[];
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  ownerReferences?: { apiVersion: string; kind: string; name: string; uid: string }[];
  managedFields?: { manager?: string; fieldsV1?: { 'f:status'?: { 'f:loadBalancer'?: { 'f:ingress'?: object } } } }[];
}

export interface ServicePort extends NamedPort {
  targetPort?: number | string;
  nodePort?: number;
}

export interface Ingress {
  ip?: string;
  hostname?: string;
  ipMode?: 'VIP' | 'Proxy';
  ports?: (Port & { error?: string })[];
}

/** The fields of a Service that portlease reads. */
export interface Service {
  metadata: Metadata;
  spec: {
    type?: string;
    ports?: ServicePort[];
    selector?: Record<string, string>;
    clusterIPs?: string[];
    ipFamilies?: string[];
    ipFamilyPolicy?: string;
    externalIPs?: string[];
    loadBalancerClass?: string;
    loadBalancerIP?: string;
    loadBalancerSourceRanges?: string[];
    allocateLoadBalancerNodePorts?: boolean;
    externalTrafficPolicy?: string;
    internalTrafficPolicy?: string;
    healthCheckNodePort?: number;
    publishNotReadyAddresses?: boolean;
    sessionAffinity?: string;
    sessionAffinityConfig?: object;
  };
  status?: { loadBalancer?: { ingress?: Ingress[] } };
}

export function isLabelName(text: string): boolean {
  return /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(text);
}

export function isServiceKey(text: string): boolean {
  const parts = text.split('/');
  return parts.length === 2 && parts.every(isLabelName);
}

export function keyOf({ metadata }: Service): string {
  return `${metadata.namespace}/${metadata.name}`;
}

export function splitKey(holder: string): { namespace: string; name: string } {
  const [namespace = '', name = ''] = holder.split('/');
  return { namespace, name };
}

/** The annotation's value, trimmed. A blank one counts as none. */
export function annotationOf(object: { metadata: Metadata }, key: string): string | undefined {
  return object.metadata.annotations?.[key]?.trim() || undefined;
}

export function portsOf(service: Service): ServicePort[] {
  return service.spec.ports ?? [];
}

export function ingressOf(service: Service): Ingress[] {
  return service.status?.loadBalancer?.ingress ?? [];
}

export function assignedTo(service: Service): Grant[] {
  return parseAssigned(annotationOf(service, ASSIGNED_PORTS));
}

export function isCompanion(service: Service): boolean {
  return service.spec.loadBalancerClass === COMPANION_CLASS;
}

export const SOURCE_RANGES = 'service.beta.kubernetes.io/load-balancer-source-ranges';

export function sourceRangesOf(service: Service): string[] {
  const inSpec = service.spec.loadBalancerSourceRanges ?? [];
  const ranges = inSpec.length > 0 ? inSpec : (annotationOf(service, SOURCE_RANGES)?.split(',') ?? []);
  return ranges.map((range) => range.trim());
}
