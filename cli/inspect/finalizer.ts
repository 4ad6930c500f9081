import type { Ownership } from '../../shared/allocator/ownership.js';
import type { Service } from '../../shared/kube/objects.js';
import type { Explanation } from '../../shared/messages/explanation.js';

const FINALIZER = 'service.kubernetes.io/load-balancer-cleanup';

/**
 * ServiceLB puts this finalizer on each of its Services, and turning it off also turns off the controller that removes
 * it. That matters once the Service is portlease's, or its delete has already hung.
 */
export function leftoverFinalizer(service: Service, ownership: Ownership): Explanation | undefined {
  const { namespace, name, finalizers = [], deletionTimestamp } = service.metadata;
  const hangs = deletionTimestamp !== undefined;
  if (!finalizers.includes(FINALIZER) || !(hangs || ownership === 'ours')) return undefined;
  const patch = JSON.stringify({ metadata: { '$deleteFromPrimitiveList/finalizers': [FINALIZER] } });
  return [
    `the finalizer ${FINALIZER} of a load balancer that was turned off ${hangs ? 'holds up its deletion' : 'would hang its deletion'}`,
    `kubectl -n ${namespace} patch service ${name} -p '${patch}'`,
  ];
}
