import { isIP } from 'node:net';
import { isDeepStrictEqual } from 'node:util';
import { ASSIGNED_POOL, ASSIGNED_PORTS, formatAssigned, INHERITS } from '../allocator/annotations.js';
import { statusManagersOf } from '../allocator/ownership.js';
import { ipModeOf } from '../allocator/pool.js';
import { outsideName, outsideOf, portName } from '../allocator/ports.js';
import { statusPorts } from '../allocator/service-status.js';
import type { Cluster } from '../cluster.js';
import type { ForwardingStatus } from '../dataplanes/data-plane.js';
import { digestOfLeases, RELEASED_DIGEST } from '../dataplanes/helpers.js';
import type { ForwardingProblem } from '../dataplanes/problem.js';
import { satisfiesPatch } from '../kube/merge-patch.js';
import type { Ingress, Service } from '../kube/objects.js';
import { servicePath, statusPath } from '../kube/paths.js';
import { annotationOf, ingressOf, statusAddresses } from '../kube/service.js';
import type { Observed } from './observe.js';
import type { Plan } from './plan.js';

export type StatusPatch = {
  metadata?: { annotations: Record<string, string | null> };
  status?: { loadBalancer: { ingress: Ingress[] | null } };
};

interface StatusWrite {
  /** What was written, if anything. */
  patch?: StatusPatch;
  /** Set instead if another controller keeps overwriting the status. */
  backoff?: { ms: number; problem: ForwardingProblem };
}

export async function writeStatus(
  { api, log, contention }: Cluster,
  { key, service }: Observed,
  plan: Plan,
  forwarding: ForwardingStatus | undefined,
): Promise<StatusWrite> {
  const patch = service && statusPatch(service, plan, forwarding);
  if (!service || !patch) return {};
  // A write that closes something is never put off.
  const mayWait = patch.status?.loadBalancer.ingress && plan.releasing.length === 0 && !plan.frozenIngress;
  const ms = mayWait && patch.status ? contention.backoffMs(service, patch.status) : undefined;
  if (ms)
    return {
      backoff: {
        ms,
        problem: { code: 'status-contested', writer: statusManagersOf(service)[0] ?? 'another controller' },
      },
    };

  // The entries that are left for another load balancer keep its name, or they would count as portlease's.
  const fieldManager = plan.ownership === 'ours' ? undefined : plan.otherWriter;
  const written = await api.patch(statusPath(servicePath(key)), service, patch, { query: { fieldManager } });
  if (patch.status) {
    contention.wrote(service, patch.status);
    log.info(
      { service: key, addresses: statusAddresses(written), ports: statusPorts(written).map(portName) },
      'status changed',
    );
  }
  return { patch };
}

/** The patch that brings a Service's annotations and status up to date, if they aren't. */
export function statusPatch(
  service: Service,
  plan: Omit<Plan, 'withdraw'>,
  forwarding: ForwardingStatus | undefined,
): StatusPatch | undefined {
  const { decision, ownership, otherWriter, otherEntries, frozenIngress } = plan;
  const statusFor = (ingress: Ingress[]): StatusPatch | undefined =>
    isDeepStrictEqual(ingressOf(service), ingress)
      ? undefined
      : { status: { loadBalancer: { ingress: ingress.length > 0 ? ingress : null } } };
  if (plan.awaitedNodes) return undefined;
  if (frozenIngress) return otherWriter ? undefined : statusFor(frozenIngress);
  const wasOurs =
    plan.releasing.length > 0 || (ownership === 'none' && annotationOf(service, ASSIGNED_PORTS) !== undefined);
  if (ownership !== 'ours' && !wasOurs) return undefined;

  const grants = decision?.grants ?? [];
  const inherits = formatAssigned(decision?.inherits ?? []);
  const annotations = {
    [ASSIGNED_PORTS]: grants.length > 0 ? formatAssigned(grants) : null,
    [ASSIGNED_POOL]: grants.length > 0 ? (decision?.pool?.name ?? null) : null,
    ...((inherits || annotationOf(service, INHERITS)) && { [INHERITS]: inherits || null }),
  };
  const ingress = ingressFor(service, plan, forwarding);
  // Another load balancer's entries stay until there are some of ours to put in their place.
  const status = statusFor(ingress.length > 0 ? ingress : otherEntries);
  const fence = annotationOf(service, RELEASED_DIGEST);
  if (status || !satisfiesPatch(service.metadata.annotations, annotations))
    return { metadata: { annotations: { ...annotations, ...(fence && { [RELEASED_DIGEST]: null }) } }, ...status };

  // A stalled reconcile may be about to show a port that this one frees. Any change of the Service makes its write fail.
  const wanted = ownership === 'ours' && plan.releasing.length > 0 ? digestOfLeases(plan.releasing) : undefined;
  return fence === wanted ? undefined : { metadata: { annotations: { [RELEASED_DIGEST]: wanted ?? null } } };
}

export function ingressFor(
  service: Service,
  { decision, show }: Omit<Plan, 'withdraw'>,
  forwarding: ForwardingStatus | undefined,
): Ingress[] {
  if (!decision?.pool || !forwarding) return [];
  const shown = new Set(statusPorts(service).map(portName));
  const ports = decision.grants.flatMap((grant) => {
    if (forwarding.onlyPorts?.has(outsideName(grant)) === false) return [];
    if (!forwarding.hostRefused?.has(outsideName(grant))) return [outsideOf(grant)];
    // A port that was shown stays in the status, marked, so that it is waited for and not moved.
    return shown.has(outsideName(grant)) ? [{ ...outsideOf(grant), error: 'portlease.dev/PortUnavailable' }] : [];
  });
  if (ports.length === 0) return [];
  const ipMode = ipModeOf(decision.pool);
  const addresses = show?.(forwarding.addresses) ?? forwarding.addresses;
  return addresses.map((address) => (isIP(address) ? { ip: address, ipMode, ports } : { hostname: address, ports }));
}
