import { otherStatusWriter } from '../../shared/allocator/ownership.js';
import { type Api, type KubeObject, METADATA_LIST } from '../../shared/kube/api.js';
import { ignoring } from '../../shared/kube/api-error.js';
import { pathOf } from '../../shared/kube/paths.js';
import type { Service } from '../../shared/kube/service.js';
import { keyOf } from '../../shared/kube/service.js';

const PRODUCTS: [RegExp, string][] = [
  [/metallb/, 'MetalLB'],
  [/kube-vip-cloud-provider/, 'kube-vip'],
  [/^kube-system\/svclb-/, 'k3s ServiceLB'],
];

/** Other load balancers that serve Services with no class, by name. `byStatus` adds those known only by a status. */
export async function findOtherLoadBalancers(api: Api, services: Service[], byStatus = true): Promise<string[]> {
  const [nodes = [], daemonSets = [], deployments = []] = await Promise.all(
    (['Node', 'DaemonSet', 'Deployment'] as const).map((kind) =>
      api.list<KubeObject>(pathOf(kind), { accept: METADATA_LIST }).catch(ignoring(403)),
    ),
  );
  const workloads = [...daemonSets, ...deployments].map(({ metadata }) => `${metadata.namespace}/${metadata.name}`);
  const rivals = PRODUCTS.filter(([pattern]) => workloads.some((name) => pattern.test(name))).map(
    ([, product]) => product,
  );
  const k3sServers = nodes
    .flatMap(({ metadata }) => metadata.annotations?.['k3s.io/node-args'] ?? [])
    .filter((args) => args.includes('"server"'));
  if (k3sServers.some((args) => !/disable(=|",")[^"]*servicelb/.test(args))) rivals.push('k3s ServiceLB');

  const example =
    byStatus && rivals.length === 0
      ? services.find((service) => !service.spec.loadBalancerClass && otherStatusWriter(service))
      : undefined;
  return example ? [`${otherStatusWriter(example)} (it wrote the status of ${keyOf(example)})`] : [...new Set(rivals)];
}
