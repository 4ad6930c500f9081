import { POOL_REQUESTS } from '../annotations/names.js';
import type { Api } from '../kube/api.js';
import type { Service } from '../kube/objects.js';
import { pathOf } from '../kube/paths.js';
import type { ServiceKey } from '../kube/service.js';
import { keyOf, portsOf, SOURCE_RANGES, statusManagersOf } from '../kube/service.js';
import { FIELD_MANAGER } from '../kube/transport.js';
import { portName } from '../model/ports.js';

export const LOAD_BALANCERS = { fieldSelector: 'spec.type=LoadBalancer' };
export const OTHER_SERVICES = { fieldSelector: 'spec.type!=LoadBalancer' };

const WROTE_STATUS = { 'f:status': { 'f:loadBalancer': { 'f:ingress': {} } } };
const WE_WROTE_STATUS = [{ manager: FIELD_MANAGER, fieldsV1: WROTE_STATUS }];

/** Drops the large fields that portlease never reads, so that ten thousand Services fit in little memory. */
export function trimmed(service: Service): Service {
  const managers = statusManagersOf(service);
  const managedFields = managers.includes(FIELD_MANAGER)
    ? WE_WROTE_STATUS
    : managers.map((manager) => ({ manager, fieldsV1: WROTE_STATUS }));
  const kept = Object.entries(service.metadata.annotations ?? {}).filter(
    ([key]) => key.startsWith('portlease.dev/') || key === SOURCE_RANGES || POOL_REQUESTS.includes(key),
  );
  const metadata = { ...service.metadata, managedFields, annotations: Object.fromEntries(kept) };
  return { metadata, spec: service.spec, status: service.status };
}

/** Every LoadBalancer Service, companions included. */
export function listLoadBalancers(api: Api): Promise<Service[]> {
  return api.list(pathOf('Service'), { query: LOAD_BALANCERS }, trimmed);
}

/** Each node port in use, by `portName`, with its Service. */
export async function listNodePorts(api: Api): Promise<Map<string, string>> {
  return new Map((await api.list(pathOf('Service'), {}, nodePortsOf)).flat());
}

export function nodePortsOf(service: Service): [string, ServiceKey][] {
  return [...portsOf(service), { nodePort: service.spec.healthCheckNodePort, protocol: 'TCP' as const }].flatMap(
    ({ nodePort, protocol }): [string, ServiceKey][] =>
      nodePort ? [[portName({ port: nodePort, protocol }), keyOf(service)]] : [],
  );
}
