import { OUTPUTS } from '../announce/kinds.js';
import type { OutputPlan } from '../announce/output-plan.js';
import { describeOutputChange, planOutputs } from '../announce/output-plan.js';
import type { OutputStore } from '../announce/outputs.js';
import type { ForwardingStatus } from '../dataplanes/data-plane.js';
import type { EventRecorder } from '../events/recorder.js';
import type { Api } from '../kube/api.js';
import { isNamespaceTerminating, isRefusal } from '../kube/api-error.js';
import { COME_BACK_MS } from '../model/pool.js';
import type { RecordSource } from '../records/source.js';
import { messageOf } from '../util/errors.js';
import type { Log } from '../util/log.js';
import type { Observed } from './observe.js';
import type { ActivePlan } from './plan-types.js';
import type { Retry } from './result.js';
import { retry } from './result.js';
import { ingressFor } from './status.js';

interface AnnounceTargets {
  api: Api;
  log: Log;
  outputs: OutputStore;
  records: RecordSource;
  events: EventRecorder;
}

/** What a Service should announce, once its forwarding is in place. */
export function outputsFor(
  observed: Observed,
  plan: ActivePlan,
  forwarding: ForwardingStatus | undefined,
  now: number,
): OutputPlan {
  if (plan.kind !== 'serve' || !observed.service)
    return planOutputs(observed, plan.kind === 'frozen' ? plan : { kind: 'not-ours' }, now);
  const { addresses: forwarded = [], hostRefused } = forwarding ?? {};
  const ingress = ingressFor(observed.service, plan, forwarding);
  return planOutputs(observed, { kind: 'serve', decision: plan.decision, ingress, forwarded, hostRefused }, now);
}

/** Writes the outputs, and holds a DNS name for as long as one of them has it. A refusal leaves the Service served. */
export async function announce(
  { api, log, outputs, records, events }: AnnounceTargets,
  observed: Observed,
  plan: ActivePlan,
  forwarding: ForwardingStatus | undefined,
): Promise<({ kind: 'announced' } & Pick<OutputPlan, 'problems' | 'waitMs'>) | Retry> {
  const { key, service, state } = observed;
  const { changes, names, hostName, releasedNames, problems, waitMs } = outputsFor(
    observed,
    plan,
    forwarding,
    api.serverTime(),
  );
  // The cached record may be behind, so a write always checks its names against the stored one.
  const held = state.usedPorts.names.of(key);
  if (names.some((name) => changes.length > 0 || !held.includes(name))) {
    const hasAll = await records.claimNames(key, { names, hostName }, () =>
      outputs.publishers(state.ingresses !== undefined),
    );
    if (!hasAll) return retry('another Service has one of its DNS names');
  }

  let isRefused = false;
  for (const change of changes) {
    const { name, stored, content } = change;
    try {
      if (content && service) await outputs.write(name, service, content, stored);
      else if (stored) await outputs.remove(name, stored);
    } catch (error) {
      if (!isRefusal(error)) throw error;
      isRefused = true;
      if (!isNamespaceTerminating(error))
        problems.push({ code: 'output-refused', kind: OUTPUTS[name].kind, reason: messageOf(error) });
      continue;
    }
    log.info({ service: key, action: describeOutputChange(change) }, 'announced');
    if (name === 'configMap' && service && stored && content?.data)
      await events.newValues(service, stored, content.data);
  }

  if (releasedNames.length > 0 && !isRefused) {
    const holdMs = Math.max(COME_BACK_MS, ...state.config.pools.map(({ holdForMs }) => holdForMs));
    await records.releaseNames(key, releasedNames, holdMs);
  }
  const hasNewRoute = changes.some(({ name, stored }) => OUTPUTS[name].isForHostNames && !stored);
  const hasNewName = hostName !== undefined && names.includes(hostName) && !held.includes(hostName);
  if ((hasNewRoute || hasNewName) && !isRefused) return retry('it may show its host name now');
  return { kind: 'announced', problems, waitMs };
}
