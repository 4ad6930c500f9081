import { formatAssigned, parseAssigned } from '../../allocator/annotations.js';
import type { Grant } from '../../allocator/ports.js';
import { outsideName, portName } from '../../allocator/ports.js';
import { wishesOf } from '../../announce/wishes.js';
import { canonicalRange } from '../../ip.js';
import { replacingMap } from '../../kube/merge-patch.js';
import type { Ingress, MergePatch, Service } from '../../kube/objects.js';
import { annotationOf, COMPANION_CLASS, portsOf, SOURCE_RANGES, sourceRangesOf } from '../../kube/service.js';
import type { ForwardingSpec, LeasedGrant } from '../data-plane.js';
import { helperMetadata } from '../helpers.js';

export const NOT_IN_BACKUPS = { 'velero.io/exclude-from-backup': 'true' };

/** On a companion: the ports that are not on their own number, so that it alone tells what it forwards. */
const MOVED_PORTS = 'portlease.dev/moved-ports';
/** On a companion: a UDP port was opened, and kube-proxy has not yet been made to drop its old flows. */
export const FLUSH_PENDING = 'portlease.dev/flush-pending';

/** In the order of its ports. One that was stored with no `MOVED_PORTS` has each own number in a name like `tcp-80`. */
export function grantsOf(companion: Service): LeasedGrant[] {
  const noted = annotationOf(companion, MOVED_PORTS);
  const moved = new Map(parseAssigned(noted).map((grant) => [outsideName(grant), grant.port]));
  return portsOf(companion).map(({ name = '', port, protocol }) => ({
    port: noted ? (moved.get(portName({ port, protocol })) ?? port) : Number(name.split('-')[1]),
    protocol,
    outside: port,
    since: 0,
  }));
}

/** A port that is renamed has no endpoints for a moment, so numbered names stay until the ports change anyway. */
function keepsNumberedNames(existing: Service | undefined, grants: Grant[]): existing is Service {
  return (
    existing !== undefined &&
    annotationOf(existing, MOVED_PORTS) === undefined &&
    formatAssigned(grantsOf(existing)) === formatAssigned(grants)
  );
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
  const own = new Map(portsOf(service).map((port) => [portName(port), port]));
  const numbered = keepsNumberedNames(existing, grants) ? portsOf(existing) : undefined;
  const moved = formatAssigned(grants.filter(({ port, outside }) => port !== outside)) || 'none';
  const { samePort } = wishesOf(service);
  const { labels, annotations } = helperMetadata(forwarding);
  return {
    metadata: {
      labels: { ...labels, ...NOT_IN_BACKUPS },
      annotations: {
        ...annotations,
        ...(!numbered && { [MOVED_PORTS]: moved }),
        ...(existing && { [SOURCE_RANGES]: null }),
      },
      ownerReferences: selectsPods
        ? [{ apiVersion: 'v1', kind: 'Service', name: metadata.name, uid: metadata.uid ?? '' }]
        : null,
    },
    spec: {
      type: 'LoadBalancer',
      loadBalancerClass: COMPANION_CLASS,
      allocateLoadBalancerNodePorts: false,
      selector: selectsPods ? replacingMap(spec.selector, existing?.spec.selector) : null,
      ports: grants.map((grant, index) => {
        const { name, appProtocol, targetPort = grant.port } = own.get(portName(grant)) ?? {};
        // A service mesh tells the protocol from the name or from appProtocol. `null` means that it must be absent.
        return {
          name: numbered?.[index]?.name ?? name ?? null,
          appProtocol: appProtocol ?? null,
          port: grant.outside,
          protocol: grant.protocol,
          targetPort: samePort.has(portName(grant)) ? grant.outside : targetPort,
        };
      }),
      ipFamilies: spec.ipFamilies,
      ipFamilyPolicy: spec.ipFamilyPolicy,
      externalIPs: null,
      loadBalancerSourceRanges: sourceRangesOf(service).map(canonicalRange),
      externalTrafficPolicy: forwarding.local ? 'Local' : spec.externalTrafficPolicy,
      internalTrafficPolicy: spec.internalTrafficPolicy,
      trafficDistribution: spec.trafficDistribution ?? null,
      publishNotReadyAddresses: spec.publishNotReadyAddresses || null,
      sessionAffinity: spec.sessionAffinity,
      sessionAffinityConfig: spec.sessionAffinityConfig ?? null,
    },
  };
}
