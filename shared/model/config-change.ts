import type { ServiceKey } from '../kube/service.js';
import type { Run } from './port-runs.js';
import type { Grant } from './ports.js';
import type { Problem } from './problem.js';

/** What another config would do to one running Service. */
export interface ConfigChange {
  service: ServiceKey;
  pool?: string;
  /** The ports that it would have. */
  grants: Grant[];
  effects: Effect[];
  /** It is another load balancer's until then. */
  isTakenOver?: boolean;
}

export type Effect =
  | { code: 'port-moves'; run: Run<Grant>; to: number }
  | { code: 'port-closes'; run: Run<Grant>; problem?: Problem }
  | { code: 'loses-addresses'; addresses: string[] }
  | { code: 'gains-addresses'; addresses: string[] }
  | { code: 'loses-name' | 'gains-name'; url: string }
  | { code: 'loses-pool'; pool: string }
  | { code: 'not-taken-over'; problem: Problem };

export function isLoss({ code }: Effect): boolean {
  return ['port-moves', 'port-closes', 'loses-addresses', 'loses-name', 'not-taken-over'].includes(code);
}
