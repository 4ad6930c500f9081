import type { Api } from '../kube/api.js';
import type { Service } from '../kube/objects.js';
import { pathOf } from '../kube/paths.js';
import type { ServiceKey } from '../kube/service.js';
import { keyOf, portsOf } from '../kube/service.js';
import { portName } from '../model/ports.js';
import { trimmed } from './trim.js';

export const LOAD_BALANCERS = { fieldSelector: 'spec.type=LoadBalancer' };

export function listServices(api: Api): Promise<Service[]> {
  return api.list(pathOf('Service'), {}, trimmed);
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
