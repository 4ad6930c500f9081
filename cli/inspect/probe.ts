import { json } from 'node:stream/consumers';
import { ASSIGNED_PORTS } from '../../shared/allocator/annotations.js';
import type { Api } from '../../shared/kube/api.js';
import { hasCode } from '../../shared/kube/api-error.js';
import { pathOf } from '../../shared/kube/paths.js';
import type { Service } from '../../shared/kube/service.js';
import { annotationOf, OUR_CLASS } from '../../shared/kube/service.js';

/** Creates a Service as a dry run, to see whether the API server really reaches the webhook. */
export async function probeWebhook(api: Api): Promise<{ called: boolean; failure?: string }> {
  const spec = {
    type: 'LoadBalancer',
    loadBalancerClass: OUR_CLASS,
    allocateLoadBalancerNodePorts: false,
    selector: { app: 'none' },
    ports: [{ port: 9 }],
  };
  const body = { metadata: { generateName: 'portlease-probe-' }, spec };
  try {
    const response = await api.open('POST', pathOf('Service', 'default'), { body, query: { dryRun: 'All' } });
    if (annotationOf((await json(response)) as Service, ASSIGNED_PORTS)) return { called: true };
    const warnings = `${response.headers.warning ?? ''}`.replaceAll('299 - ', '');
    const failed = warnings.includes('portlease could not');
    return { called: failed || warnings.includes('no pool admits'), failure: failed ? warnings : undefined };
  } catch (error) {
    if (hasCode(error, 403) && error.message.includes('assign-ports.portlease.dev')) return { called: true };
    throw error;
  }
}
