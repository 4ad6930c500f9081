import { isDeepStrictEqual } from 'node:util';
import { ASSIGNED_POOL, ASSIGNED_PORTS, formatAssigned } from '../allocator/annotations.js';
import { otherStatusWriter, statusPorts } from '../allocator/ownership.js';
import { outsideName, outsideOf, portName } from '../allocator/ports.js';
import type { ForwardingStatus } from '../dataplanes/data-plane.js';
import { contains } from '../kube/merge-patch.js';
import type { Ingress, Service } from '../kube/service.js';
import { annotationOf, ingressOf } from '../kube/service.js';
import type { LeasePlan } from './lease-plan.js';

export type StatusPatch = {
  metadata: { annotations: Record<string, string | null> };
  status?: { loadBalancer: { ingress: Ingress[] | null } };
};

/** The one patch that makes a Service's annotations and status true, if they aren't. */
export function statusPatch(
  service: Service,
  intent: LeasePlan,
  forwarding: ForwardingStatus | undefined,
): StatusPatch | undefined {
  const { decision, standing } = intent;
  const everOurs = annotationOf(service, ASSIGNED_PORTS) !== undefined;
  if (standing === 'foreign' ? intent.releasing.length === 0 : standing === 'none' && !everOurs) return undefined;

  const grants = decision?.grants ?? [];
  const annotations = {
    [ASSIGNED_PORTS]: grants.length > 0 ? formatAssigned(grants) : null,
    [ASSIGNED_POOL]: grants.length > 0 ? (decision?.pool?.name ?? null) : null,
  };
  const ingress = ingressFor(service, intent, forwarding);
  // Another load balancer's status stays until there is one of ours to put in its place.
  const leave = ingress.length === 0 && (standing === 'foreign' || otherStatusWriter(service) !== undefined);
  if (leave || isDeepStrictEqual(ingressOf(service), ingress)) {
    return contains(service.metadata.annotations, annotations) ? undefined : { metadata: { annotations } };
  }
  return { metadata: { annotations }, status: { loadBalancer: { ingress: ingress.length > 0 ? ingress : null } } };
}

function ingressFor(service: Service, { decision }: LeasePlan, forwarding: ForwardingStatus | undefined): Ingress[] {
  if (!decision || !forwarding) return [];
  const shown = new Set(statusPorts(service).map(portName));
  const ports = decision.grants.flatMap((grant) => {
    if (!forwarding.denied?.has(outsideName(grant))) return [outsideOf(grant)];
    // A port that was shown stays in the status, marked, so that it is waited for and not moved.
    return shown.has(outsideName(grant)) ? [{ ...outsideOf(grant), error: 'portlease.dev/PortUnavailable' }] : [];
  });
  if (ports.length === 0) return [];
  const ipMode = decision.pool?.dataPlane === 'status-only' ? 'VIP' : 'Proxy';
  return forwarding.addresses.map((ip) => ({ ip, ipMode, ports }));
}
