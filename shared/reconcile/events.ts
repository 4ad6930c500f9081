import { outsideName, portName } from '../allocator/ports.js';
import type { Refusal } from '../allocator/refusal.js';
import { statusPorts } from '../allocator/service-status.js';
import type { Cluster } from '../cluster.js';
import { digest } from '../digest.js';
import { messageOf, printable } from '../errors.js';
import { METADATA_ONLY } from '../kube/api.js';
import { hasCode, isNamespaceTerminating } from '../kube/api-error.js';
import type { ConfigMap, Service } from '../kube/objects.js';
import { pathOf } from '../kube/paths.js';
import { isServiceKey, keyOf, portsOf } from '../kube/service.js';
import type { Log } from '../log.js';
import { ANNOUNCEMENT_MESSAGES } from '../messages/announcements.js';
import { CAVEAT_MESSAGES } from '../messages/forwarding.js';
import { describeMoves, REFUSAL_MESSAGES } from '../messages/ports.js';
import type { Problem } from '../messages/problems.js';
import { describeProblem } from '../messages/problems.js';
import type { Observed } from './observe.js';
import type { Plan } from './plan.js';

interface ServiceEvent {
  type: 'Normal' | 'Warning';
  reason: string;
  message: string;
  /** Makes it another Event than an earlier one with the same words. */
  occasion?: string;
}

const REASONS_BY_KIND: [object, string][] = [
  [REFUSAL_MESSAGES, 'PortRefused'],
  [CAVEAT_MESSAGES, 'NotHonoured'],
  [ANNOUNCEMENT_MESSAGES, 'NotPublished'],
];

/** These outrank the reason for their kind. */
const EVENT_REASONS: Partial<Record<Problem['code'], string>> = {
  'no-pool': 'NoPool',
  'pool-removed': 'NoPool',
  'config-broken': 'NoPool',
  'port-also-used': 'PortInUse',
  'port-reused': 'PortReused',
  'status-contested': 'StatusContested',
  'awaiting-node-reports': 'ForwardingPending',
  'pods-not-ready': 'ForwardingPending',
  'bindings-removed': 'BindingsRemoved',
  'host-may-differ': 'NotHonoured',
  'router-not-allowed': 'NotMapped',
  'router-hides-visitors': 'NotMapped',
  'waits-for-hold': 'PortAwaited',
  'name-taken': 'NameTaken',
  'router-no-address': 'NotMapped',
  'router-unreported': 'NotMapped',
  'router-failed': 'NotMapped',
  'double-nat': 'DoubleNAT',
  'partly-mapped': 'PartlyMapped',
};

function eventFor(problem: Problem): ServiceEvent {
  const code = problem.code === 'router-failed' && problem.failure.code === 'private-wan' ? 'double-nat' : problem.code;
  const reason =
    EVENT_REASONS[code] ?? REASONS_BY_KIND.find(([messages]) => code in messages)?.[1] ?? 'ForwardingFailed';
  return {
    type: reason === 'ForwardingPending' || reason === 'PartlyMapped' ? 'Normal' : 'Warning',
    reason,
    message: printable(describeProblem(problem)),
  };
}

/** Records an Event for each problem and caveat. */
export async function recordProblems(
  cluster: Cluster,
  { service }: Observed,
  { decision }: Plan,
  problems: Problem[],
): Promise<void> {
  if (!service || !decision) return;
  await Promise.all([...problems, ...decision.caveats].map((problem) => recordProblem(cluster, service, problem)));
}

/** For a status that has just been written: the moves that it shows for the first time. */
export async function recordMoves(
  cluster: Cluster,
  { service }: Observed,
  { decision, otherWriter }: Plan,
): Promise<void> {
  if (!service || !decision) return;
  const shown = new Set(otherWriter ? [] : statusPorts(service).map(portName));
  const moves = decision.placements.filter(({ moved, grant }) => moved && !shown.has(outsideName(grant)));
  if (moves.length === 0) return;
  await createEvent(cluster, service, {
    type: 'Normal',
    reason: 'PortMoved',
    message: describeMoves(moves).join('; '),
  });
}

/** Records and logs a problem once. The Event is looked for first, so that a pending Service causes no writes. */
export async function recordProblem(cluster: Cluster, service: Service, problem: Problem): Promise<void> {
  if (problem.code === 'namespace-terminating') return;
  const event = eventFor(problem);
  const path = pathOf('Event', service.metadata.namespace, eventName(service, event));
  if (cluster.recordedEvents.has(path)) return;
  const found = await cluster.api.get(path, QUICK).catch(() => undefined);
  if (!found && !(await createEvent(cluster, service, event))) return;
  cluster.recordedEvents.add(path);
  if (found) return;
  if (problem.code in REFUSAL_MESSAGES) logRefusal(cluster.log, service, problem);
  else cluster.log.info({ service: keyOf(service), reason: event.reason }, event.message);
}

/** For a published ConfigMap whose values have just been replaced. */
export async function recordNewValues(
  cluster: Cluster,
  service: Service,
  before: ConfigMap,
  after: Record<string, string>,
): Promise<void> {
  const changed = Object.keys({ ...before.data, ...after }).filter((name) => before.data?.[name] !== after[name]);
  if (changed.length === 0) return;
  const values = changed.map((name) => `${name}=${after[name] ?? ''}`).join(', ');
  const message = printable(
    `running pods keep their old environment, so restart them: the ConfigMap ${before.metadata.name} now has ${values}`,
  );
  await createEvent(cluster, service, {
    type: 'Warning',
    reason: 'OutsideChanged',
    message,
    occasion: before.metadata.resourceVersion,
  });
}

/** For a request that admission refused. */
export async function recordRefusal(cluster: Cluster, service: Service, refusal: Refusal): Promise<void> {
  logRefusal(cluster.log, service, refusal);
  // An Event needs a name to refer to, which a Service made with generateName does not have yet.
  if (isServiceKey(keyOf(service))) await createEvent(cluster, service, eventFor(refusal));
}

function logRefusal(log: Log, service: Service, refusal: Problem): void {
  const [port] =
    'conflict' in refusal ? [refusal.conflict.port] : refusal.code === 'pool-full' ? refusal.ports : portsOf(service);
  log.info({ service: keyOf(service), port: port && portName(port), reason: describeProblem(refusal) }, 'port refused');
}

const QUICK = { accept: METADATA_ONLY, attempts: 2, timeoutMs: 2000 };
const MAX_MESSAGE_LENGTH = 1024;

/** The name follows from the content, so that the same Event is never recorded twice. */
function eventName({ metadata }: Service, { reason, message, occasion = '' }: ServiceEvent): string {
  return `${metadata.name}.${digest(`${metadata.uid} ${reason} ${message.slice(0, MAX_MESSAGE_LENGTH)}${occasion}`, 16)}`;
}

/** Returns whether it is new. A failure is only logged, since no caller should fail for want of an Event. */
async function createEvent({ api, log }: Cluster, service: Service, event: ServiceEvent): Promise<boolean> {
  const { namespace, name, uid } = service.metadata;
  const now = new Date(api.serverTime()).toISOString();
  const body = {
    type: event.type,
    reason: event.reason,
    message: event.message.slice(0, MAX_MESSAGE_LENGTH),
    metadata: { name: eventName(service, event) },
    involvedObject: { apiVersion: 'v1', kind: 'Service', namespace, name, uid },
    source: { component: 'portlease' },
    firstTimestamp: now,
    lastTimestamp: now,
    count: 1,
  };
  try {
    await api.create(pathOf('Event', namespace), body, QUICK);
    return true;
  } catch (error) {
    if (!hasCode(error, 409) && !isNamespaceTerminating(error))
      log.warn({ service: keyOf(service), reason: event.reason, error: messageOf(error) }, body.message);
    return false;
  }
}
