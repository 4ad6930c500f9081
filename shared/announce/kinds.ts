import type { ClusterState } from '../allocator/cluster-state.js';
import { assignedName } from '../annotations/host.js';
import type { Service } from '../kube/objects.js';
import { configMap } from './config-map.js';
import { dnsEndpoint } from './dns-endpoint.js';
import { ingress } from './ingress.js';
import { mdnsRequest } from './mdns-request.js';
import type { Found, OutputKind } from './output.js';
import { routerRequest } from './router-request.js';
import { tlsRoute } from './tls-route.js';

/** Every kind of object that portlease makes to announce a Service. */
export const OUTPUTS = { configMap, dnsEndpoint, routerRequest, ingress, tlsRoute, mdnsRequest } satisfies Record<
  string,
  OutputKind
>;

export type OutputName = keyof typeof OUTPUTS;
export const OUTPUT_NAMES = Object.keys(OUTPUTS) as OutputName[];
export type Outputs = Record<OutputName, Found>;

/** Whether these Services may have, or want, the outputs that only host names need. */
export function usesHostNames({ ingresses, usedPorts }: ClusterState, services: Service[]): boolean {
  return ingresses !== undefined || usedPorts.names.all.some(({ route }) => route) || services.some(assignedName);
}
