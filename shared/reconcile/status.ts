import { isDeepStrictEqual } from 'node:util';
import { ASSIGNED_POOL, ASSIGNED_PORTS, formatAssigned } from '../allocator/annotations.js';
import { otherStatusWriter } from '../allocator/ownership.js';
import { outsideName, outsideOf, portName } from '../allocator/ports.js';
import { statusPorts } from '../allocator/service-status.js';
import type { Cluster } from '../cluster.js';
import type { ForwardingStatus } from '../dataplanes/data-plane.js';
import { satisfiesPatch } from '../kube/merge-patch.js';
import type { Ingress, Service } from '../kube/objects.js';
import { servicePath, statusPath } from '../kube/paths.js';
import { annotationOf, ingressOf } from '../kube/service.js';
import type { LeasePlan } from './lease-plan.js';
import type { Observed } from './observe.js';

export type StatusPatch = {
  metadata: { annotations: Record<string, string | null> };
  status?: { loadBalancer: { ingress: Ingress[] | null } };
};

/** Returns the patch that it wrote, if one was needed. */
export async function writeStatus(
  { api, log }: Cluster,
  { key, service }: Observed,
  plan: LeasePlan,
  forwarding: ForwardingStatus | undefined,
): Promise<StatusPatch | undefined> {
  const patch = service && statusPatch(service, plan, forwarding);
  if (!service || !patch) return undefined;
  const written = await api.patch(statusPath(servicePath(key)), service, patch);
  if (patch.status) {
    const addresses = ingressOf(written).map(({ ip }) => ip);
    log.info({ service: key, addresses, ports: statusPorts(written).map(portName) }, 'status changed');
  }
  return patch;
}

/** The patch that brings a Service's annotations and status up to date, if they aren't. */
export function statusPatch(
  service: Service,
  plan: LeasePlan,
  forwarding: ForwardingStatus | undefined,
): StatusPatch | undefined {
  const { decision, ownership } = plan;
  const everOurs = annotationOf(service, ASSIGNED_PORTS) !== undefined;
  if (ownership === 'foreign' ? plan.releasing.length === 0 : ownership === 'none' && !everOurs) return undefined;

  const grants = decision?.grants ?? [];
  const annotations = {
    [ASSIGNED_PORTS]: grants.length > 0 ? formatAssigned(grants) : null,
    [ASSIGNED_POOL]: grants.length > 0 ? (decision?.pool?.name ?? null) : null,
  };
  const ingress = ingressFor(service, plan, forwarding);
  // Another load balancer's status stays until there is one of ours to put in its place.
  const leave = ingress.length === 0 && (ownership === 'foreign' || otherStatusWriter(service) !== undefined);
  if (leave || isDeepStrictEqual(ingressOf(service), ingress)) {
    return satisfiesPatch(service.metadata.annotations, annotations) ? undefined : { metadata: { annotations } };
  }
  return { metadata: { annotations }, status: { loadBalancer: { ingress: ingress.length > 0 ? ingress : null } } };
}

function ingressFor(service: Service, { decision }: LeasePlan, forwarding: ForwardingStatus | undefined): Ingress[] {
  if (!decision || !forwarding) return [];
  const shown = new Set(statusPorts(service).map(portName));
  const ports = decision.grants.flatMap((grant) => {
    if (!forwarding.hostRefused?.has(outsideName(grant))) return [outsideOf(grant)];
    // A port that was shown stays in the status, marked, so that it is waited for and not moved.
    return shown.has(outsideName(grant)) ? [{ ...outsideOf(grant), error: 'portlease.dev/PortUnavailable' }] : [];
  });
  if (ports.length === 0) return [];
  const ipMode = decision.pool?.capabilities.movesPorts ? 'Proxy' : 'VIP';
  return forwarding.addresses.map((ip) => ({ ip, ipMode, ports }));
}
