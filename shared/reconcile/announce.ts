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

/** Writes the ConfigMap, the DNSEndpoint and the request to the router. A refusal leaves the Service served. */
export async function announce(
  cluster: Cluster,
  observed: Observed,
  desired: Plan,
  forwarding: ForwardingStatus | undefined,
): Promise<Omit<OutputPlan, 'changes'>> {
  const { key, service } = observed;
  const { changes, problems, waitMs } = planOutputs(observed, desired, forwarding, cluster.now());
  for (const change of changes) {
    const { name, stored, content } = change;
    try {
      if (content && service) await cluster.outputs.write(name, service, content, stored);
      else if (stored) await cluster.outputs.remove(name, stored);
    } catch (error) {
      if (!isRefusal(error)) throw error;
      if (!isNamespaceTerminating(error))
        problems.push({ code: 'output-refused', kind: OUTPUTS[name].kind, reason: messageOf(error) });
      continue;
    }
    cluster.log.info({ service: key, action: describeOutputChange(change) }, 'announced');
    if (name === 'configMap' && service && stored && content?.data)
      await recordNewValues(cluster, service, stored, content.data);
  }
  return { problems, waitMs };
}
