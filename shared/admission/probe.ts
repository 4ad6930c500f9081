import { PROBE } from '../annotations/names.js';
import type { Api } from '../kube/api.js';
import type { Service } from '../kube/objects.js';
import { pathOf } from '../kube/paths.js';
import { annotationOf } from '../kube/service.js';
import { OUR_CLASS } from '../model/classes.js';
import { schemaError } from '../schemas/validate.js';
import type { AdmissionRequest, Verdict } from './review.js';

export function isProbe({ dryRun, object }: AdmissionRequest): boolean {
  return dryRun === true && !schemaError('service', object) && annotationOf(object as Service, PROBE) !== undefined;
}

export function probeVerdict(failure = 'ok'): Verdict {
  return { warnings: [], annotations: { [PROBE]: failure } };
}

/** Creates a Service as a dry run, to see whether the API server really reaches the webhook. */
export async function probeWebhook(api: Api): Promise<{ called: boolean; failure?: string }> {
  const unanswered = 'unanswered';
  const metadata = { generateName: 'portlease-probe-', annotations: { [PROBE]: unanswered } };
  const spec = {
    type: 'LoadBalancer',
    loadBalancerClass: OUR_CLASS,
    allocateLoadBalancerNodePorts: false,
    selector: { app: 'none' },
    ports: [{ port: 9, protocol: 'TCP' as const }],
  };
  const stored = await api.create(pathOf('Service', 'default'), { metadata, spec }, { query: { dryRun: 'All' } });
  const answer = annotationOf(stored, PROBE);
  if (answer === unanswered) return { called: false };
  return { called: true, failure: answer === 'ok' ? undefined : answer };
}
