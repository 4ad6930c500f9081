import { assignedName } from '../annotations/host.js';
import type { Service } from '../kube/objects.js';
import type { NamingState } from '../names/state.js';
import { configMap } from './config-map.js';
import { dnsEndpoint } from './dns-endpoint.js';
import { httpRoute, tlsRoute } from './gateway-routes.js';
import { ingress } from './ingress.js';
import { ingressRouteTcp } from './ingress-route-tcp.js';
import { mdnsRequest } from './mdns-request.js';
import type { Found, OutputKind } from './output.js';
import { routerRequest } from './router-request.js';

/** Every kind of object that portlease makes to announce a Service. */
export const OUTPUTS = {
  configMap,
  dnsEndpoint,
  routerRequest,
  ingress,
  ingressRouteTcp,
  httpRoute,
  tlsRoute,
  mdnsRequest,
} satisfies Record<string, OutputKind>;

export type OutputName = keyof typeof OUTPUTS;
export const OUTPUT_NAMES = Object.keys(OUTPUTS) as OutputName[];
export type Outputs = Record<OutputName, Found>;

/** Whether these Services may have, or want, the outputs that only host names need. */
export function usesHostNames(
  { routing, names }: Pick<NamingState, 'routing' | 'names'>,
  services: Service[],
): boolean {
  return routing !== undefined || names.all.some(({ route }) => route) || services.some(assignedName);
}
