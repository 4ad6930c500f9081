import type { Network } from '../allocator/addresses.js';
import type { Pool } from '../allocator/pool.js';
import type { Caveat } from '../allocator/refusal.js';
import type { Service } from '../kube/objects.js';
import { portsOf, sourceRangesOf } from '../kube/service.js';
import type { ForwardingProblem } from './problem.js';

/** What a data plane can do and what it needs. Code outside a data plane asks these, and never compares its name. */
export interface Capabilities {
  sourceRanges: boolean;
  /** `externalTrafficPolicy: Local`. */
  localPolicy: boolean;
  sessionAffinity: boolean;
  sctp: boolean;
  /** Whether traffic can reach the pod on the outside port, in place of `targetPort`. */
  samePort: boolean;
  /** Whether an outside port can differ from the Service's own. If not, the Service's own status holds the VIP. */
  movesPorts: boolean;
  /** Added to a port up to 1024 to give the outside number that it asks for first. */
  lowPortOffset: number;
  /** Whether kube-proxy takes the pool's address as a VIP. */
  usesVip: boolean;
  /** Whether it takes a port on all of a host's addresses, and not only on the pool's. */
  takesAllAddresses: boolean;
  /** Whether it forwards only on the nodes that the pool's `nodeSelector` picks. */
  runsOnSelectedNodes: boolean;
  needsAgent: boolean;
}

/** When kube-proxy forwards a VIP. */
export const KERNEL_FORWARDING: Capabilities = {
  sourceRanges: true,
  localPolicy: true,
  sessionAffinity: true,
  sctp: true,
  samePort: false,
  movesPorts: true,
  lowPortOffset: 0,
  usesVip: true,
  takesAllAddresses: false,
  runsOnSelectedNodes: false,
  needsAgent: false,
};

/** When a program on the host accepts the client and calls the ClusterIP. */
export const USERSPACE_FORWARDING: Capabilities = {
  ...KERNEL_FORWARDING,
  sourceRanges: false,
  localPolicy: false,
  sessionAffinity: false,
  sctp: false,
  usesVip: false,
  needsAgent: true,
};

/** Why this pool's data plane would do harm on this network. */
export function networkProblem({ name, capabilities }: Pool, network: Network): ForwardingProblem | undefined {
  // A data plane that moves ports relies on `ipMode: Proxy` to keep the Service's own ports closed.
  if (network.ovn) return capabilities.movesPorts ? { code: 'ovn', pool: name } : undefined;
  return network.proxyMode === 'ipvs' && capabilities.usesVip ? { code: 'ipvs', pool: name } : undefined;
}

/** Why this pool's data plane can forward nothing for this Service. */
export function unsupportedProblem(
  service: Service,
  { dataPlane, capabilities }: Pick<Pool, 'dataPlane' | 'capabilities'>,
): ForwardingProblem | undefined {
  if (!capabilities.sourceRanges && sourceRangesOf(service).length > 0)
    return { code: 'source-ranges-unsupported', dataPlane };
  if (!capabilities.sctp && portsOf(service).some((port) => port.protocol === 'SCTP'))
    return { code: 'sctp-unsupported', dataPlane };
  return undefined;
}

export function ignoredByDataPlane({ spec }: Service, { dataPlane, capabilities }: Pool): Caveat[] {
  const caveats: Caveat[] = [];
  if (!capabilities.localPolicy && spec.externalTrafficPolicy === 'Local')
    caveats.push({ code: 'local-policy-ignored', dataPlane });
  if (!capabilities.sessionAffinity && spec.sessionAffinity === 'ClientIP')
    caveats.push({ code: 'affinity-ignored', dataPlane });
  return caveats;
}
