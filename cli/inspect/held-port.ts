import type { LeaseState } from '../../shared/model/lease.js';
import type { Protocol } from '../../shared/model/ports.js';
import type { ListedName } from './route-names.js';

export interface HeldPort {
  namespace: string;
  name: string;
  port: number;
  protocol: Protocol;
  outsidePort: number;
  addresses: string[];
  pool: string;
  /** `in-use` is a port that has no lease. `usedBy` then says who uses it. */
  state: LeaseState | 'in-use';
  usedBy?: string;
  /** Why the Service has no ready pod, if it has none. */
  noReadyPod?: string;
  /** Where the ingress controller serves it too. */
  url?: string;
  /** On the ingress controller's web port: the `.local` hosts of other routes that lead here. */
  routeNames?: ListedName[];
  /** The ConfigMap, SRV records and router that have this port, if any has. */
  announced?: string[];
}
