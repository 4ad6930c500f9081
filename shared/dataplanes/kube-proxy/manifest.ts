import type { Port } from '../../allocator/ports.js';
import { portName } from '../../allocator/ports.js';
import { wishesOf } from '../../announce/wishes.js';
import { canonicalRange } from '../../ip.js';
import { replacingMap } from '../../kube/merge-patch.js';
import type { Ingress, MergePatch, Service } from '../../kube/objects.js';
import { COMPANION_CLASS, portsOf, SOURCE_RANGES, sourceRangesOf } from '../../kube/service.js';
import type { ForwardingSpec, LeasedGrant } from '../data-plane.js';
import { helperMetadata } from '../helpers.js';

export const NOT_IN_BACKUPS = { 'velero.io/exclude-from-backup': 'true' };

/** A port's name holds the Service's own number, so that a companion alone tells what it forwards. */
export function companionPortName({ port, protocol }: Port): string {
  return `${protocol.toLowerCase()}-${port}`;
}

export function grantsOf(companion: Service): LeasedGrant[] {
  return portsOf(companion).map(({ name = '', port, protocol }) => ({
    port: Number(name.split('-')[1]),
    protocol,
    outside: port,
    since: 0,
  }));
}

export function vips({ addresses }: ForwardingSpec): Ingress[] {
  return addresses.map((ip) => ({ ip, ipMode: 'VIP' }));
}

/** The companion, as a merge patch over `existing`. One that `selectsPods` is beside its Service, which owns it. */
export function companionFor(
  forwarding: ForwardingSpec,
  selectsPods: boolean,
  existing?: Service,
): MergePatch<Service> {
  const { service, grants } = forwarding;
  const { spec, metadata } = service;
  const targets = new Map(portsOf(service).map((port) => [portName(port), port.targetPort ?? port.port]));
  const { samePort } = wishesOf(service);
  const { labels, annotations } = helperMetadata(forwarding);
  return {
    metadata: {
      labels: { ...labels, ...NOT_IN_BACKUPS },
      annotations: existing ? { ...annotations, [SOURCE_RANGES]: null } : annotations,
      ownerReferences: selectsPods
        ? [{ apiVersion: 'v1', kind: 'Service', name: metadata.name, uid: metadata.uid ?? '' }]
        : null,
    },
    spec: {
      type: 'LoadBalancer',
      loadBalancerClass: COMPANION_CLASS,
      allocateLoadBalancerNodePorts: false,
      selector: selectsPods ? replacingMap(spec.selector, existing?.spec.selector) : null,
      ports: grants.map((grant) => ({
        name: companionPortName(grant),
        port: grant.outside,
        protocol: grant.protocol,
        targetPort: samePort.has(portName(grant)) ? grant.outside : targets.get(portName(grant)),
      })),
      ipFamilies: spec.ipFamilies,
      ipFamilyPolicy: spec.ipFamilyPolicy,
      externalIPs: null,
      loadBalancerSourceRanges: sourceRangesOf(service).map(canonicalRange),
      externalTrafficPolicy: spec.externalTrafficPolicy,
      internalTrafficPolicy: spec.internalTrafficPolicy,
      trafficDistribution: spec.trafficDistribution ?? null,
      publishNotReadyAddresses: spec.publishNotReadyAddresses || null,
      sessionAffinity: spec.sessionAffinity,
      sessionAffinityConfig: spec.sessionAffinityConfig ?? null,
    },
  };
}
