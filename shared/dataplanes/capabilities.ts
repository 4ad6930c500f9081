import type { Network } from '../allocator/addresses.js';
import type { DataPlaneName, Pool } from '../allocator/pool.js';
import type { Service } from '../kube/service.js';
import { portsOf, sourceRangesOf } from '../kube/service.js';

interface Abilities {
  sourceRanges: boolean;
  localPolicy: boolean;
  sessionAffinity: boolean;
  sctp: boolean;
  /** Whether it has kube-proxy take the pool's address as a VIP. */
  vip: boolean;
}

const ABILITIES: Record<DataPlaneName, Abilities> = {
  'kube-proxy': { sourceRanges: true, localPolicy: true, sessionAffinity: true, sctp: true, vip: true },
  'status-only': { sourceRanges: true, localPolicy: true, sessionAffinity: true, sctp: true, vip: true },
  svclb: { sourceRanges: true, localPolicy: false, sessionAffinity: false, sctp: true, vip: false },
  proxy: { sourceRanges: true, localPolicy: false, sessionAffinity: false, sctp: false, vip: false },
  rootlesskit: { sourceRanges: false, localPolicy: false, sessionAffinity: false, sctp: false, vip: false },
};

/** Why this pool's data plane would do harm on this network. */
export function whyUnsafe({ name, dataPlane }: Pool, network: Network): string | undefined {
  if (network.ovn) {
    if (dataPlane === 'status-only') return undefined;
    return `OVN-Kubernetes ignores ipMode and would forward each Service's own ports: set dataPlane: status-only in pool ${name}`;
  }
  if (!network.ipvs || !ABILITIES[dataPlane].vip) return undefined;
  return `kube-proxy runs in IPVS mode, where a VIP cuts off the node: set dataPlane: svclb or proxy in pool ${name}`;
}

/** Why this pool's data plane forwards nothing for this Service. */
export function whyUnable(service: Service, { dataPlane }: Pool): string | undefined {
  const can = ABILITIES[dataPlane];
  if (!can.sourceRanges && sourceRangesOf(service).length > 0) {
    return `${dataPlane} can't enforce loadBalancerSourceRanges, so nothing is forwarded: remove them, or use another pool`;
  }
  if (!can.sctp && portsOf(service).some((port) => port.protocol === 'SCTP')) {
    return `${dataPlane} can't carry SCTP, so nothing is forwarded: remove that port, or use a kube-proxy pool`;
  }
  if (dataPlane === 'kube-proxy' && Object.keys(service.spec.selector ?? {}).length === 0) {
    return 'with no selector its companion would get no endpoints: add a selector, or use an svclb or proxy pool';
  }
  return undefined;
}

/** What the Service asks for, and is forwarded without. */
export function notHonoured({ spec }: Service, { dataPlane }: Pool): string[] {
  const can = ABILITIES[dataPlane];
  const warnings: string[] = [];
  if (!can.localPolicy && spec.externalTrafficPolicy === 'Local') {
    warnings.push(`${dataPlane} does not honour externalTrafficPolicy: Local, so pods won't see the client's address`);
  }
  if (!can.sessionAffinity && spec.sessionAffinity === 'ClientIP') {
    warnings.push(`${dataPlane} does not honour sessionAffinity, since all clients seem to come from one address`);
  }
  return warnings;
}
