import { isIP } from 'node:net';
import { isDeepStrictEqual } from 'node:util';
import { statusPorts } from '../allocator/service-status.js';
import { formatAssigned } from '../annotations/assigned.js';
import { ASSIGNED_POOL, ASSIGNED_PORTS, INHERITS, RELEASED_DIGEST } from '../annotations/names.js';
import type { ForwardingStatus } from '../dataplanes/data-plane.js';
import { digestOfLeases } from '../dataplanes/helpers.js';
import type { EventRecorder } from '../events/recorder.js';
import type { Api } from '../kube/api.js';
import { satisfiesPatch } from '../kube/merge-patch.js';
import type { Ingress, Service } from '../kube/objects.js';
import { servicePath, statusPath } from '../kube/paths.js';
import { annotationOf, ingressOf, statusAddresses, statusManagersOf } from '../kube/service.js';
import type { ForwardingProblem } from '../model/forwarding-problem.js';
import { ipModeOf } from '../model/pool.js';
import { outsideName, outsideOf, portName } from '../model/ports.js';
import type { Log } from '../util/log.js';
import type { StatusContention } from './contention.js';
import type { Observed } from './observe.js';
import type { ActivePlan, ServePlan } from './plan-types.js';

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
  { api, log, events, contention }: { api: Api; log: Log; events: EventRecorder; contention: StatusContention },
  { key, service }: Observed,
  plan: ActivePlan,
  forwarding: ForwardingStatus | undefined,
): Promise<StatusWrite> {
  const patch = service && statusPatch(service, plan, forwarding);
  if (!service || !patch) return {};
  // A write that closes something is never put off.
  const mayWait = patch.status?.loadBalancer.ingress && plan.kind !== 'frozen' && plan.releasing.length === 0;
  const ms = mayWait && patch.status ? contention.backoffMs(service, patch.status) : undefined;
  if (ms)
    return {
      backoff: {
        ms,
        problem: { code: 'status-contested', writer: statusManagersOf(service)[0] ?? 'another controller' },
      },
    };

  // The entries that are left for another load balancer keep its name, or they would count as portlease's.
  const fieldManager = plan.kind === 'not-ours' ? plan.otherWriter : undefined;
  const written = await api.patch(statusPath(servicePath(key)), service, patch, { query: { fieldManager } });
  if (patch.status) {
    contention.wrote(service, patch.status);
    log.info(
      { service: key, addresses: statusAddresses(written), ports: statusPorts(written).map(portName) },
      'status changed',
    );
  }
  // Record the Events now. A retry would see the ports in the status and not know that they moved.
  if (plan.decision && patch.status?.loadBalancer.ingress) {
    const shown = new Set(plan.otherWriter ? [] : statusPorts(service).map(portName));
    await events.moves(
      service,
      plan.decision.placements.filter(({ moved, grant }) => moved && !shown.has(outsideName(grant))),
    );
  }
  return { patch };
}

/** The patch that brings a Service's annotations and status up to date, if they aren't. */
export function statusPatch(
  service: Service,
  plan: ActivePlan,
  forwarding: ForwardingStatus | undefined,
): StatusPatch | undefined {
  const statusFor = (ingress: Ingress[]): StatusPatch | undefined =>
    isDeepStrictEqual(ingressOf(service), ingress)
      ? undefined
      : { status: { loadBalancer: { ingress: ingress.length > 0 ? ingress : null } } };
  if (plan.kind === 'frozen') return plan.otherWriter ? undefined : statusFor(plan.ingress);
  const { decision, otherEntries } = plan;
  if (plan.kind === 'not-ours' && plan.releasing.length === 0) {
    const wasOurs = plan.ownership === 'none' && annotationOf(service, ASSIGNED_PORTS) !== undefined;
    if (!wasOurs) return undefined;
  }

  const grants = decision?.grants ?? [];
  const inherits = formatAssigned(decision?.inherits ?? []);
  const annotations = {
    [ASSIGNED_PORTS]: grants.length > 0 ? formatAssigned(grants) : null,
    [ASSIGNED_POOL]: grants.length > 0 ? (decision?.pool?.name ?? null) : null,
    ...((inherits || annotationOf(service, INHERITS)) && { [INHERITS]: inherits || null }),
  };
  const ingress = plan.kind === 'serve' ? ingressFor(service, plan, forwarding) : [];
  // Another load balancer's entries stay until there are some of ours to put in their place.
  const status = statusFor(ingress.length > 0 ? ingress : otherEntries);
  const fence = annotationOf(service, RELEASED_DIGEST);
  if (status || !satisfiesPatch(service.metadata.annotations, annotations))
    return { metadata: { annotations: { ...annotations, ...(fence && { [RELEASED_DIGEST]: null }) } }, ...status };

  // A stalled reconcile may be about to show a port that this one frees. Any change of the Service makes its write fail.
  const wanted = plan.kind === 'serve' && plan.releasing.length > 0 ? digestOfLeases(plan.releasing) : undefined;
  return fence === wanted ? undefined : { metadata: { annotations: { [RELEASED_DIGEST]: wanted ?? null } } };
}

export function ingressFor(
  service: Service,
  { decision, show }: ServePlan,
  forwarding: ForwardingStatus | undefined,
): Ingress[] {
  if (!decision.pool || !forwarding) return [];
  const shown = new Set(statusPorts(service).map(portName));
  const ports = decision.grants.flatMap((grant) => {
    if (forwarding.onlyPorts?.has(outsideName(grant)) === false) return [];
    if (!forwarding.hostRefused?.has(outsideName(grant))) return [outsideOf(grant)];
    // A port that was shown stays in the status, marked, so that it is waited for and not moved.
    return shown.has(outsideName(grant)) ? [{ ...outsideOf(grant), error: 'portlease.dev/PortUnavailable' }] : [];
  });
  if (ports.length === 0) return [];
  const ipMode = ipModeOf(decision.pool);
  const addresses = show(forwarding.addresses);
  return addresses.map((address) => (isIP(address) ? { ip: address, ipMode, ports } : { hostname: address, ports }));
}
