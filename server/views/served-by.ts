import { isServiceLbManager } from '../../features/other-lbs/detection.js';
import { otherStatusWriter } from '../../shared/allocator/ownership.js';
import { assignedTo } from '../../shared/annotations/assigned.js';
import { HELPER_LABEL } from '../../shared/annotations/names.js';
import { LOAD_BALANCERS } from '../../shared/cluster/list-services.js';
import { trimmed } from '../../shared/cluster/trim.js';
import type { Api } from '../../shared/kube/api.js';
import type { Service } from '../../shared/kube/objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import { portsOf } from '../../shared/kube/service.js';
import { isCompanion, OUR_CLASS } from '../../shared/model/classes.js';
import type { Grant } from '../../shared/model/ports.js';

export const SERVICE_LB = 'ServiceLB';

/** MetalLB writes a status under the field manager `controller`, so its annotation tells more. */
const SIGNS = { MetalLB: /metallb/, 'kube-vip': /kube-vip/, Cilium: /cilium/, Tailscale: /tailscale/ };
const METALLB_ANNOTATION = /^metallb\.[a-z.]+\/ip-allocated-from-pool$/;

/** Every LoadBalancer Service but the companions, which would be half of the list. The core's own list drops the annotation that tells that MetalLB serves one. */
export function listForViews(api: Api): Promise<Service[]> {
  return api.list(pathOf('Service'), { query: { ...LOAD_BALANCERS, labelSelector: `!${HELPER_LABEL}` } }, (service) => {
    const { metadata } = trimmed(service);
    const signs = Object.keys(service.metadata.annotations ?? {}).filter((key) => METALLB_ANNOTATION.test(key));
    const annotations = { ...metadata.annotations, ...Object.fromEntries(signs.map((key) => [key, ''])) };
    return { ...service, metadata: { ...metadata, annotations } };
  });
}

/** Whether it is one that a user made, and that needs a load balancer. */
export function isUsersLoadBalancer(service: Service): boolean {
  return service.spec.type === 'LoadBalancer' && !isCompanion(service);
}

/** The other load balancer that serves it, by the Service alone. One with no class and no status has none yet. */
export function otherServerOf(service: Service): string | undefined {
  const { loadBalancerClass } = service.spec;
  if (!isUsersLoadBalancer(service) || loadBalancerClass === OUR_CLASS) return undefined;
  const sign = loadBalancerClass ?? otherStatusWriter(service);
  if (!sign) return undefined;
  if (isServiceLbManager(sign) && !loadBalancerClass) return SERVICE_LB;
  if (Object.keys(service.metadata.annotations ?? {}).some((key) => METALLB_ANNOTATION.test(key))) return 'MetalLB';
  return Object.entries(SIGNS).find(([, pattern]) => pattern.test(sign))?.[0] ?? sign;
}

/** Another load balancer serves each port on its own number. */
export function ownNumbersOf(service: Service): Grant[] {
  return portsOf(service).map(({ port, protocol }) => ({ port, protocol, outside: port }));
}

/** Its ports with their outside numbers, whoever serves it. */
export function grantsOf(service: Service): Grant[] {
  return otherServerOf(service) ? ownNumbersOf(service) : assignedTo(service);
}
