import { isDeepStrictEqual } from 'node:util';
import { isFrozen } from '../allocator/decide.js';
import type { Grant } from '../allocator/ports.js';
import { outsideName, portName } from '../allocator/ports.js';
import type { ForwardingStatus } from '../dataplanes/data-plane.js';
import { satisfiesPatch } from '../kube/merge-patch.js';
import type { Service } from '../kube/objects.js';
import { assignedTo } from '../kube/service.js';
import type { Observed } from '../reconcile/observe.js';
import type { Plan } from '../reconcile/plan.js';
import { ingressFor } from '../reconcile/status.js';
import { dnsRecords, outsideValues } from './contents.js';
import type { RouterRequest } from './mapping.js';
import { parseRouterRequest, ROUTER_REQUEST_KEY } from './mapping.js';
import type { Content, Output, OutputName, Outputs } from './outputs.js';
import { isOwnOutput, OUTPUT_NAMES, OUTPUTS } from './outputs.js';
import type { AnnouncementProblem } from './problem.js';
import type { RouterPlan } from './router-plan.js';
import { planRouter } from './router-plan.js';
import type { SrvPlan } from './srv-names.js';
import { planSrvNames } from './srv-names.js';
import { hasWishes, mayWriteSrv, wishesOf } from './wishes.js';

/** One write. With no `content` it is a deletion. */
export interface OutputChange {
  name: OutputName;
  stored?: Output;
  content?: Content;
}

export interface OutputPlan {
  changes: OutputChange[];
  /** The DNS names that it must hold before the changes are written. */
  names: string[];
  /** Those that it gives up afterwards. */
  releasedNames: string[];
  problems: AnnouncementProblem[];
  /** When to plan again, while the router's first answer is waited for. */
  waitMs?: number;
}

/** An output's content, or that it stays as it is. Nothing means that there should be none. */
type Wanted = Content | 'keep' | undefined;

/** What to tell the app, DNS and the router, so that it matches the status. Pure. */
export function planOutputs(
  observed: Observed,
  plan: Plan,
  forwarding: ForwardingStatus | undefined,
  now: number,
): OutputPlan {
  const { key, service, outputs, state } = observed;
  if (!outputs || !plan.managedHere) return { changes: [], names: [], releasedNames: [], problems: [] };
  const pool = plan.decision?.pool;
  const allowed = service && pool ? wishesOf(service).srv.filter((wish) => mayWriteSrv(pool, wish)) : [];
  const srv = planSrvNames(key, allowed, state.usedPorts.names, now);
  const router = planRouter(observed, plan.decision, forwarding?.addresses ?? [], now);
  const wanted =
    service && plan.decision && hasWishes(service)
      ? wantedOutputs(service, outputs, plan, forwarding, router, srv)
      : undefined;
  const held = state.usedPorts.names.of(key);
  const isWritten = wanted?.dnsEndpoint !== undefined && !outputs.dnsEndpoint.unavailable;
  const names = wanted?.dnsEndpoint === 'keep' ? held : isWritten ? srv.names : [];
  const result: OutputPlan = {
    changes: [],
    names,
    releasedNames: held.filter((name) => !names.includes(name)),
    problems: [...(router.problem ? [router.problem] : []), ...srv.problems],
    waitMs: router.waitMs,
  };

  for (const name of OUTPUT_NAMES) {
    const { object: stored, unavailable } = outputs[name];
    const content = wanted?.[name];
    const { kind } = OUTPUTS[name];
    if (content === 'keep') continue;
    if (stored && !isOwnOutput(name, stored)) {
      if (content) result.problems.push({ code: 'output-name-taken', kind, name: stored.metadata.name });
    } else if (!content) {
      if (stored && !stored.metadata.deletionTimestamp) result.changes.push({ name, stored });
    } else if (unavailable) {
      result.problems.push(unavailable === 'no-crd' ? { code: 'no-dns-crd' } : { code: 'output-forbidden', kind });
    } else if (!stored || !hasContent(stored, content) || hasOtherOwner(stored, service)) {
      result.changes.push({ name, stored, content });
    }
  }
  return result;
}

function hasContent(stored: Output, { data, spec }: Content): boolean {
  return isDeepStrictEqual(stored.data, data) && satisfiesPatch(stored.spec, spec);
}

/** The garbage collector would delete one that an earlier Service of this name owns. */
function hasOtherOwner({ metadata }: Output, service?: Service): boolean {
  return metadata.ownerReferences?.some(({ uid }) => uid !== service?.metadata.uid) ?? false;
}

function wantedOutputs(
  service: Service,
  outputs: Outputs,
  plan: Plan,
  forwarding: ForwardingStatus | undefined,
  router: RouterPlan,
  { records: srv, names }: SrvPlan,
): Record<OutputName, Wanted> {
  const wishes = wishesOf(service);
  const { grants: leased = [] } = plan.decision ?? {};
  if (isFrozen(plan.decision)) {
    // Nothing is opened while the pool is unknown, but a port that its owner closes is closed.
    const request = parseRouterRequest(outputs.routerRequest.object);
    const asked = assignedTo(service).filter((grant) => wishes.router.has(portName(grant)));
    return {
      configMap: wishes.publish ? 'keep' : undefined,
      dnsEndpoint: wishes.srv.length > 0 ? 'keep' : undefined,
      routerRequest: requestFor(request, plan.frozenIngress?.length ? asked : []),
    };
  }

  const ingress = ingressFor(service, plan, forwarding);
  const shown = ingress.flatMap(({ ip, hostname }) => ip ?? hostname ?? []);
  const shownPorts = new Set(ingress[0]?.ports?.map(portName));
  const grants = leased.filter((grant) => shownPorts.has(outsideName(grant)));
  const [host] = shown;
  const waits = (name: OutputName): boolean => router.waitMs !== undefined && !outputs[name].object;
  const endpoints = dnsRecords(srv, names, shown, grants);
  const configMap = (): Wanted =>
    !host || waits('configMap') ? 'keep' : { data: outsideValues(service, host, grants) };
  const dnsEndpoint: Wanted = !host || waits('dnsEndpoint') ? 'keep' : { spec: { endpoints } };
  return {
    configMap: wishes.publish ? configMap() : undefined,
    // A record must not lead to a port that may go to another Service.
    dnsEndpoint: (host ? endpoints.length > 0 : srv.length > 0 && leased.length > 0) ? dnsEndpoint : undefined,
    // A port that the agent's host refused belongs to another program, which must not be opened to the Internet.
    routerRequest: requestFor(
      router.request,
      grants.filter((grant) => !forwarding?.hostRefused?.has(outsideName(grant))),
    ),
  };
}

/** The request, with only those of its ports that are among these. */
function requestFor(request: RouterRequest | undefined, grants: Grant[]): Wanted {
  const open = new Set(grants.map(outsideName));
  const ports = request?.ports.filter((port) => open.has(portName(port))) ?? [];
  return ports.length > 0 ? { data: { [ROUTER_REQUEST_KEY]: JSON.stringify({ ...request, ports }) } } : undefined;
}

export function describeOutputChange({ name, content }: OutputChange): string {
  const subject = {
    configMap: 'its ConfigMap',
    dnsEndpoint: 'its DNSEndpoint',
    routerRequest: 'its request to the router',
  };
  return `${content ? 'write' : 'delete'} ${subject[name]}`;
}
