import { configMap } from './config-map.js';
import { dnsEndpoint } from './dns-endpoint.js';
import type { Found, OutputKind } from './output.js';
import { routerRequest } from './router-request.js';

/** Every kind of object that portlease makes to announce a Service. */
export const OUTPUTS = { configMap, dnsEndpoint, routerRequest } satisfies Record<string, OutputKind>;

export type OutputName = keyof typeof OUTPUTS;
export const OUTPUT_NAMES = Object.keys(OUTPUTS) as OutputName[];
export type Outputs = Record<OutputName, Found>;
