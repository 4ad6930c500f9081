import { EXTERNAL_NODES, NODES } from '../../shared/allocator/addresses.js';
import { CONFIG_NAME, defaultConfigText } from '../../shared/config/source.js';
import type { Api } from '../../shared/kube/api.js';
import { listLoadBalancers } from '../../shared/kube/list-services.js';
import { listNodes } from '../../shared/kube/network.js';
import { OUR_CLASS } from '../../shared/kube/service.js';
import { findOtherLoadBalancers } from '../inspect/other-load-balancers.js';

/** The config for a cluster that has none yet. Where it departs from the defaults, this says why. */
export async function firstConfig(api: Api, namespace: string): Promise<string> {
  const [others, nodes] = await Promise.all([
    findOtherLoadBalancers(api, await listLoadBalancers(api)),
    listNodes(api),
  ]);
  if (others.length > 0) {
    console.error(`Found another load balancer: ${others.join(', ')}.
So defaultClass is false, and portlease serves only Services with loadBalancerClass: ${OUR_CLASS}.
To switch over, turn the other off, then set defaultClass: true and takeOver: true with
  kubectl -n ${namespace} edit configmap ${CONFIG_NAME}`);
  }
  const external = nodes.find(({ externalIPs }) => externalIPs.length > 0);
  if (external) {
    console.error(
      `Node ${external.name} has the ExternalIP ${external.externalIPs[0]}, so the pool has addresses: [${EXTERNAL_NODES}] and Services show ExternalIPs.`,
    );
  }
  return defaultConfigText(others.length === 0, external ? EXTERNAL_NODES : NODES);
}
