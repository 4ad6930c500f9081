import { ASSIGNED_PORTS } from '../allocator/annotations.js';
import type { Api } from '../kube/api.js';
import type { Service } from '../kube/objects.js';
import { pathOf } from '../kube/paths.js';
import { annotationOf, OUR_CLASS } from '../kube/service.js';
import { schemaError } from '../schemas/validate.js';
import type { AdmissionRequest, Verdict } from './review.js';

/** On a dry run that tests the webhook. The webhook replaces its value with `ok`, or with the reason that it failed. */
export const PROBE = 'portlease.dev/probe';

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
  // Release 0.1.0 does not know the annotation, and assigns ports as to any Service.
  if (answer === unanswered) return { called: annotationOf(stored, ASSIGNED_PORTS) !== undefined };
  return { called: true, failure: answer === 'ok' ? undefined : answer };
}
