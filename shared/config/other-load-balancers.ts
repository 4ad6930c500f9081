import { isController, otherStatusWriter } from '../allocator/ownership.js';
import type { Api } from '../kube/api.js';
import type { KubeObject, Service } from '../kube/objects.js';
import { pathOf } from '../kube/paths.js';
import { flagValues, nodeArguments } from '../kube/proxy-mode.js';
import { keyOf } from '../kube/service.js';

const K3S_ARGS = 'k3s.io/node-args';
const PRODUCTS: [RegExp, string][] = [
  [/metallb/, 'MetalLB'],
  [/kube-vip-cloud-provider/, 'kube-vip'],
  [/^kube-system\/svclb-/, 'k3s ServiceLB'],
];

/** Other load balancers that serve Services with no class, by name. `byStatus` adds those known only by a status. */
export async function findOtherLoadBalancers(api: Api, services: Service[], byStatus = true): Promise<string[]> {
  const [nodes = [], daemonSets = [], deployments = []] = await Promise.all(
    (['Node', 'DaemonSet', 'Deployment'] as const).map((kind) =>
      api.listMetadata(pathOf(kind), {}, ({ annotations }) => ({
        annotations: { [K3S_ARGS]: annotations?.[K3S_ARGS] ?? '[]' },
      })),
    ),
  );
  const workloads = [...daemonSets, ...deployments].map(({ metadata }) => `${metadata.namespace}/${metadata.name}`);
  const others = PRODUCTS.filter(([pattern]) => workloads.some((name) => pattern.test(name))).map(
    ([, product]) => product,
  );
  if (nodes.some(runsServiceLb)) others.push('k3s ServiceLB');

  const example =
    byStatus && others.length === 0
      ? services.find((service) => !service.spec.loadBalancerClass && isController(otherStatusWriter(service)))
      : undefined;
  return example ? [`${otherStatusWriter(example)} (it wrote the status of ${keyOf(example)})`] : [...new Set(others)];
}

function runsServiceLb(node: KubeObject): boolean {
  const args = nodeArguments(node, 'k3s');
  const disabled = flagValues(args, '--disable').flatMap((value) => value.split(','));
  return args.includes('server') && !disabled.some((name) => name.trim() === 'servicelb');
}
