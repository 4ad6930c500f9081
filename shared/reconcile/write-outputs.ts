import type { ForwardingStatus } from '../dataplanes/data-plane.js';
import type { EventRecorder } from '../events/recorder.js';
import type { Api } from '../kube/api.js';
import { isNamespaceTerminating, isRefusal } from '../kube/api-error.js';
import { satisfiesPatch } from '../kube/merge-patch.js';
import { ingressOf } from '../kube/service.js';
import { COME_BACK_MS, poolNamed } from '../model/pool.js';
import type { Problem } from '../model/problem.js';
import type { OutputChange, OutputPlan } from '../outputs/changes.js';
import { describeOutputChange, planChanges, planOutputs } from '../outputs/changes.js';
import type { Output, OutputKind } from '../outputs/output.js';
import { isOwnOutput, storedIn } from '../outputs/output.js';
import { PUBLISHERS } from '../outputs/publisher.js';
import { kindsInUse, outputKinds, plannedUrls } from '../outputs/publishing.js';
import type { OutputStore } from '../outputs/store.js';
import type { NameStore, NameUsers } from '../records/dns-names.js';
import { messageOf } from '../util/errors.js';
import type { Log } from '../util/log.js';
import { publishedFor, publishedForOther } from './answering.js';
import type { Observed } from './observe.js';
import { portsOfOther } from './others.js';
import type { ActivePlan } from './plan-types.js';
import { publishingIn, releasingIn } from './plan-types.js';
import type { Retry } from './result.js';
import { retry } from './result.js';

interface OutputClients {
  api: Api;
  log: Log;
  outputs: OutputStore;
  names: NameStore;
  events: EventRecorder;
}

/** What should be written for a Service, once its forwarding is in place. Pure. */
export function outputsFor(
  observed: Observed,
  plan: ActivePlan,
  forwarding: ForwardingStatus | undefined,
  now: number,
): OutputPlan {
  const { service, outputs } = observed;
  if (plan.kind === 'serve' && outputs) return planOutputs(observed, publishedFor(observed, plan, forwarding, now));
  if (plan.kind === 'not-ours' && service && outputs)
    return planOutputs(observed, publishedForOther({ ...observed, service }, plan, now));
  if (plan.kind !== 'close-only' || !service) return planChanges(observed, () => undefined);
  return planChanges(observed, (kind) =>
    kind.whileCloseOnly(service, plan.ingress.length > 0, storedIn(outputs, kind)),
  );
}

/** The DNS names in those of the Service's stored outputs that pass the test. */
function liveNames({ outputs }: Observed, test: (kind: OutputKind) => boolean | undefined = () => true): string[] {
  const names = [...(outputs ?? [])].flatMap(([kind, { object }]) => {
    const isLive = object && isOwnOutput(kind, object) && !object.metadata.deletionTimestamp;
    return isLive && test(kind) ? (kind.namesIn?.(object) ?? []) : [];
  });
  return [...new Set(names)];
}

/** Stored outputs outrank the record of names, which may be an old copy. Returns whether that changes anything. */
export async function reclaimNames({ names, outputs }: OutputClients, observed: Observed): Promise<boolean> {
  const { key, service, state } = observed;
  const lost = liveNames(observed).filter((name) => (state.names.holderOf(name) ?? key) !== key);
  if (!service || lost.length === 0) return false;
  const [ownName] = liveNames(observed, ({ routesName }) => routesName);
  await names.claim({ holder: key, wanted: lost, ownName, live: lost }, () => outputs.nameUsers(outputKinds()));
  return lost.some((name) => names.current().holderOf(name) === key);
}

/**
 * Writes the outputs that lead a new Service's URLs to it, so that its first status can show those too. Returns what is
 * stored afterwards. A failure is left for `writeOutputs` to meet again, since it must not hold up the address.
 */
export async function routeNewService(
  clients: OutputClients,
  observed: Observed,
  plan: ActivePlan,
  forwarding: ForwardingStatus | undefined,
): Promise<Observed> {
  const { service, outputs, state } = observed;
  const isNew = service !== undefined && ingressOf(service).length === 0;
  if (!isNew || !outputs || plannedUrls(publishingIn(plan)).size === 0) return observed;
  const wanted = outputsFor(observed, plan, forwarding, clients.api.serverTime());
  const changes = wanted.changes.filter(({ kind, stored }) => kind.namesIn && !stored);
  const stored = new Map(outputs);
  try {
    if (await holdNames(clients, observed, { ...wanted, changes }))
      for (const change of changes) stored.set(change.kind, { object: await apply(clients, observed, plan, change) });
  } catch (error) {
    clients.log.debug({ service: observed.key, error: messageOf(error) }, 'its name waits for its status');
  }
  return { ...observed, outputs: stored, state: { ...state, names: clients.names.current() } };
}

/** Writes the outputs, and holds a DNS name for as long as one of them has it. A refusal leaves the Service served. */
export async function writeOutputs(
  clients: OutputClients,
  observed: Observed,
  plan: ActivePlan,
  forwarding: ForwardingStatus | undefined,
): Promise<({ kind: 'written' } & Pick<OutputPlan, 'problems' | 'waitMs'>) | Retry> {
  const { key, state } = observed;
  const wanted = outputsFor(observed, plan, forwarding, clients.api.serverTime());
  const { changes, releasedNames, problems, waitMs } = wanted;
  if (releasedNames.length > 0 && observed.outputsAreCached) return retry('its outputs must be seen to be gone');
  if (!(await holdNames(clients, observed, wanted)))
    return retry('another Service has one of its DNS names, or the room for it');

  const refusals = await applyAll(clients, observed, plan, changes);
  if (refusals.length > 0) return { kind: 'written', problems: [...problems, ...refusals.flat()], waitMs };
  if (releasedNames.length > 0) {
    const pool = poolNamed(state.config, releasingIn(plan)[0]?.pool) ?? plan.decision?.pool;
    await clients.names.release(key, releasedNames, Math.max(COME_BACK_MS, pool?.holdForMs ?? 0));
  }
  return changesOwnName(observed, wanted) ? retry('it may show its name now') : { kind: 'written', problems, waitMs };
}

function changesOwnName({ key, state }: Observed, { changes, ownName }: OutputPlan): boolean {
  const changesRoute = ({ kind, stored, content }: OutputChange): boolean =>
    Boolean(kind.routesName && content && !(stored && satisfiesPatch(stored.spec, content.spec)));
  return changes.some(changesRoute) || (ownName !== undefined && state.names.holderOf(ownName) !== key);
}

/** For each write that the API server refuses, returns what to tell the Service's owner. */
async function applyAll(
  clients: OutputClients,
  observed: Observed,
  plan: ActivePlan,
  changes: OutputChange[],
): Promise<Problem[][]> {
  const refusals: Problem[][] = [];
  for (const change of changes) {
    const { kind, stored, content } = change;
    await apply(clients, observed, plan, change).catch(async (error: unknown) => {
      if (!isRefusal(error)) throw error;
      const problem = { code: 'output-refused', kind: kind.kind, reason: messageOf(error) } as const;
      refusals.push(isNamespaceTerminating(error) ? [] : [problem]);
      if (stored && content && kind.isUnsafeToKeep?.(stored, content))
        await apply(clients, observed, plan, { kind, stored });
    });
  }
  return refusals;
}

/** Returns whether the Service has all of the names. The cached record may be behind, so every write checks them. */
async function holdNames(
  { names: record, outputs }: OutputClients,
  observed: Observed,
  { names, ownName, changes }: OutputPlan,
): Promise<boolean> {
  const { key, state } = observed;
  const isNew = names.some((name) => state.names.holderOf(name) !== key);
  if (names.length === 0 || (!isNew && changes.length === 0)) return true;
  const opens = isNew || changes.some(({ kind, content }) => kind.namesIn && content);
  const mayBePublished = (name: string): boolean => PUBLISHERS.some((each) => each.mayBePublished?.(name, key, state));
  const listUsers = (): Promise<NameUsers> => outputs.nameUsers(kindsInUse(state, []));
  const claim = { holder: key, wanted: names, ownName, live: liveNames(observed) };
  return record.claim(claim, opens && names.some(mayBePublished) ? listUsers : undefined);
}

async function apply(
  { api, log, outputs, events }: OutputClients,
  { key, service, state }: Observed,
  plan: ActivePlan,
  change: OutputChange,
): Promise<Output | undefined> {
  const { kind, stored, content } = change;
  const written = content && service ? await outputs.write(kind, service, content, stored) : undefined;
  if (!written && stored) await outputs.remove(kind, stored);
  log.info({ service: key, action: describeOutputChange(change) }, 'announced');
  const granted = plan.decision ?? (service && portsOfOther(service, state));
  const event = written && kind.eventOn?.(stored, written, granted?.grants ?? [], api.serverTime());
  if (service && event) await events.record(service, event);
  return written;
}
