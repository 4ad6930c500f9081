import { ANNOTATION_RULES, asksOfAnyService, GRANT_LIST, SHORT_VALUE } from '../annotations/limits.js';
import { HELPER_LABEL } from '../annotations/names.js';
import type { Service } from '../kube/objects.js';
import {
  externalIpsOf,
  hasSelector,
  managesAnnotation,
  portsOf,
  SOURCE_RANGES,
  statusManagersOf,
} from '../kube/service.js';
import { FIELD_MANAGER } from '../kube/transport.js';
import { COMPANION_CLASS, isCompanion, OUR_CLASS } from '../model/classes.js';
import { portName } from '../model/ports.js';
import { digest } from '../util/digest.js';

// Anyone who may create a Service chooses its size, so portlease keeps only the fields that it reads.

const WROTE_STATUS = { 'f:status': { 'f:loadBalancer': { 'f:ingress': {} } } };
const WE_WROTE_STATUS = [{ manager: FIELD_MANAGER, fieldsV1: WROTE_STATUS }];
const MAX_FINALIZERS = 8;
/** Stands for a value that is past its limit, and is past every limit itself. */
const OVERLONG = '?'.repeat(GRANT_LIST + 1);

/** A Service's `externalIPs` and ports as two lists with commas, which take a tenth of the room of their objects. */
interface ExternalPorts {
  addresses: string;
  ports: string;
}

type Trimmed = Service & { external?: ExternalPorts; pods?: string };

/** Equal for Services that select the same pods. */
export function podsOf(service: Trimmed): string | undefined {
  if (service.pods || !hasSelector(service) || isCompanion(service)) return service.pods;
  return digest(JSON.stringify([service.metadata.namespace, Object.entries(service.spec.selector ?? {}).sort()]), 12);
}

export function externalPortsOf(service: Trimmed): ExternalPorts | undefined {
  if (service.external || !service.spec.externalIPs?.length) return service.external;
  return { addresses: externalIpsOf(service).join(), ports: portsOf(service).map(portName).join() };
}

export function isLoadBalancer({ spec }: Service): boolean {
  return spec.type === 'LoadBalancer';
}

export function trimmed(service: Service): Service {
  const { metadata, spec, status } = service;
  const { name, namespace, uid, resourceVersion, generateName, creationTimestamp, deletionTimestamp } = metadata;
  const managedFields = managedFieldsOf(service);
  const finalizers = metadata.finalizers?.slice(0, MAX_FINALIZERS);
  const common = {
    name,
    namespace,
    uid,
    resourceVersion,
    generateName,
    creationTimestamp,
    deletionTimestamp,
    managedFields,
    finalizers,
  };
  const annotations = annotationsOf(service, isLoadBalancer(service) && mayBeActedOn(service));
  if (isLoadBalancer(service)) {
    const ownerReferences = isCompanion(service)
      ? metadata.ownerReferences
      : metadata.ownerReferences?.filter(({ kind }) => kind === 'Gateway' || kind === 'Ingress').slice(0, 1);
    return { metadata: { ...common, labels: metadata.labels, annotations, ownerReferences }, spec, status };
  }

  // Its ports matter only as node ports.
  const ports = portsOf(service)
    .filter(({ nodePort }) => nodePort)
    .map(({ port, protocol, nodePort }) => ({ port, protocol, nodePort }));
  const helper = metadata.labels?.[HELPER_LABEL];
  const kept: Trimmed = {
    metadata: { ...common, labels: helper ? { [HELPER_LABEL]: helper } : undefined, annotations },
    spec: { type: spec.type, ports },
    external: externalPortsOf(service),
    pods: podsOf(service),
  };
  return kept;
}

/** Whether portlease may serve it, or publish something for it. */
function mayBeActedOn(service: Service): boolean {
  return [undefined, OUR_CLASS, COMPANION_CLASS].includes(service.spec.loadBalancerClass) || asksOfAnyService(service);
}

/** Who wrote the status, and whether portlease still manages an annotation that it shares with the owner. */
function managedFieldsOf(service: Service): Service['metadata']['managedFields'] {
  const managers = statusManagersOf(service);
  const ofStatus = managers.includes(FIELD_MANAGER)
    ? WE_WROTE_STATUS
    : managers.map((manager) => ({ manager, fieldsV1: WROTE_STATUS }));
  const key = Object.keys(service.metadata.annotations ?? {}).find(
    (each) => ANNOTATION_RULES.get(each)?.isSharedWithOwner && managesAnnotation(service, FIELD_MANAGER, each),
  );
  if (!key) return ofStatus;
  const fieldsV1 = { 'f:metadata': { 'f:annotations': { [`f:${key}`]: {} } } };
  return [...ofStatus, { manager: FIELD_MANAGER, fieldsV1 }];
}

/** Of a Service that portlease does nothing for, it matters only whether the annotations that portlease reads are there. */
function annotationsOf({ metadata }: Service, isWhole: boolean): Record<string, string> {
  const kept: Record<string, string> = {};
  for (const [key, value] of Object.entries(metadata.annotations ?? {})) {
    const limit = key === SOURCE_RANGES ? Number.POSITIVE_INFINITY : ANNOTATION_RULES.get(key)?.limit;
    if (limit !== undefined) kept[key] = value.length > (isWhole ? limit : SHORT_VALUE) ? OVERLONG : value;
  }
  return kept;
}
