import { FIELD_MANAGER, holderOf, portsOf, type Service, SOURCE_RANGES } from '../claims/service.js';
import { statusManagersOf } from '../claims/standing.js';
import { portName } from '../leasing/ports.js';
import type { Api } from './api.js';
import { pathOf } from './paths.js';

export const LOAD_BALANCERS = { fieldSelector: 'spec.type=LoadBalancer' };

const WROTE_STATUS = { 'f:status': { 'f:loadBalancer': { 'f:ingress': {} } } };
const WE_WROTE_STATUS = [{ manager: FIELD_MANAGER, fieldsV1: WROTE_STATUS }];

/** Drops the bulk that portlease never reads, so that ten thousand Services fit in little memory. */
function trimmed(service: Service): Service {
  const { metadata } = service;
  const managers = statusManagersOf(service);
  metadata.managedFields = managers.includes(FIELD_MANAGER)
    ? WE_WROTE_STATUS
    : managers.map((manager) => ({ manager, fieldsV1: WROTE_STATUS }));
  metadata.annotations &&= Object.fromEntries(
    Object.entries(metadata.annotations).filter(([key]) => key.startsWith('portlease.dev/') || key === SOURCE_RANGES),
  );
  return service;
}

/** Every LoadBalancer Service, companions included. */
export function listLoadBalancers(api: Api): Promise<Service[]> {
  return api.list(pathOf('Service'), { query: LOAD_BALANCERS }, trimmed);
}

/** Each node port in use, by `portName`, with its Service. */
export async function listNodePorts(api: Api): Promise<Map<string, string>> {
  const perService = await api.list(pathOf('Service'), {}, (service: Service) =>
    [...portsOf(service), { nodePort: service.spec.healthCheckNodePort, protocol: 'TCP' as const }].flatMap(
      ({ nodePort, protocol }): [string, string][] =>
        nodePort ? [[portName({ port: nodePort, protocol }), holderOf(service)]] : [],
    ),
  );
  return new Map(perService.flat());
}
