import { COME_BACK_MS } from '../allocator/turn.js';
import type { OutputPlan } from '../announce/output-plan.js';
import { describeOutputChange, planOutputs } from '../announce/output-plan.js';
import { OUTPUTS } from '../announce/outputs.js';
import type { Cluster } from '../cluster.js';
import type { ForwardingStatus } from '../dataplanes/data-plane.js';
import { messageOf } from '../errors.js';
import { isNamespaceTerminating, isRefusal } from '../kube/api-error.js';
import { recordNewValues } from './events.js';
import type { Observed } from './observe.js';
import type { Plan } from './plan.js';
import type { Retry } from './result.js';
import { retry } from './result.js';

/** Writes the ConfigMap, the DNSEndpoint and the request to the router. A refusal leaves the Service served. */
export async function announce(
  cluster: Cluster,
  observed: Observed,
  desired: Plan,
  forwarding: ForwardingStatus | undefined,
): Promise<Pick<OutputPlan, 'problems' | 'waitMs'> | Retry> {
  const { key, service } = observed;
  const { changes, names, releasedNames, problems, waitMs } = planOutputs(observed, desired, forwarding, cluster.now());
  // The cached record may be behind, so a write always checks its names against the stored one.
  const held = observed.state.usedPorts.names.of(key);
  if (names.some((name) => changes.length > 0 || !held.includes(name))) {
    const hasAll = await cluster.usedPorts.claimNames(key, names, () => cluster.outputs.publishers());
    if (!hasAll) return retry('another Service has one of its DNS names');
  }
  let isRefused = false;
  for (const change of changes) {
    const { name, stored, content } = change;
    try {
      if (content && service) await cluster.outputs.write(name, service, content, stored);
      else if (stored) await cluster.outputs.remove(name, stored);
    } catch (error) {
      if (!isRefusal(error)) throw error;
      isRefused = true;
      if (!isNamespaceTerminating(error))
        problems.push({ code: 'output-refused', kind: OUTPUTS[name].kind, reason: messageOf(error) });
      continue;
    }
    cluster.log.info({ service: key, action: describeOutputChange(change) }, 'announced');
    if (name === 'configMap' && service && stored && content?.data)
      await recordNewValues(cluster, service, stored, content.data);
  }
  if (releasedNames.length > 0 && !isRefused) {
    const holdMs = Math.max(COME_BACK_MS, ...observed.state.config.pools.map(({ holdForMs }) => holdForMs));
    await cluster.usedPorts.releaseNames(key, releasedNames, holdMs);
  }
  return { problems, waitMs };
}
