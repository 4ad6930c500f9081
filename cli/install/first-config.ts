import { isIP } from 'node:net';
import { otherStatusWriter } from '../../shared/allocator/ownership.js';
import { listLoadBalancers } from '../../shared/cluster/list-services.js';
import { listNodes } from '../../shared/cluster/network.js';
import { defaultConfigText, readSurroundings } from '../../shared/config/first-config.js';
import { CONFIG_NAME } from '../../shared/config/source.js';
import type { Api } from '../../shared/kube/api.js';
import type { Service } from '../../shared/kube/objects.js';
import { statusAddresses } from '../../shared/kube/service.js';
import { OUR_CLASS } from '../../shared/model/classes.js';
import type { ClusterNode } from '../../shared/model/network.js';
import { addressesOfNode, EXTERNAL_NODES } from '../../shared/model/network.js';

/** The config for a cluster that has none yet. Where it departs from the defaults, this says why. */
export async function firstConfig(api: Api, namespace: string): Promise<string> {
  const [services, nodes] = await Promise.all([listLoadBalancers(api), listNodes(api)]);
  const surroundings = await readSurroundings(api, services);
  const { rivals = [], external, nodeSelector } = surroundings;
  if (rivals.length > 0) {
    console.error(`Found another load balancer: ${rivals.join(', ')}.
So defaultClass is false, and portlease serves only Services with loadBalancerClass: ${OUR_CLASS}.
To switch over, turn the other off, then set defaultClass: true and takeOver: true with
  kubectl -n ${namespace} edit configmap ${CONFIG_NAME}`);
    const pools = poolsForOwnAddresses(services, nodes);
    if (pools.length > 0) {
      console.error(`Some Services have addresses of their own. To keep those and their ports, add these pools after the first,
and make each address reach a node, since portlease announces none:\n${pools.join('\n')}`);
    }
  }
  if (external) {
    console.error(
      `Node ${external.name} has the ExternalIP ${external.externalIPs[0]}, so the pool has addresses: [${EXTERNAL_NODES}] and Services show ExternalIPs.`,
    );
  }
  if (nodeSelector)
    console.error(
      `ServiceLB runs only on nodes labelled ${Object.keys(nodeSelector)}, so the pool selects the same ones.`,
    );
  return defaultConfigText(surroundings);
}

/** A line of the config for each address that is no node's. The two addresses of a dual-stack Service share a pool. */
function poolsForOwnAddresses(services: Service[], nodes: ClusterNode[]): string[] {
  const ofNodes = nodes.flatMap(addressesOfNode);
  let pools: string[][] = [];
  for (const service of services.filter((each) => !each.spec.loadBalancerClass && otherStatusWriter(each))) {
    const own = statusAddresses(service).filter((address) => isIP(address) && !ofNodes.includes(address));
    const joined = pools.filter((pool) => pool.some((address) => own.includes(address)));
    if (own.length > 0)
      pools = [...pools.filter((pool) => !joined.includes(pool)), [...new Set([...joined.flat(), ...own])]];
  }
  const nameOf = ([first = '']: string[]): string => `ip-${first.replace(/[.:]+/g, '-').slice(-37)}`.replace(/-$/, '');
  return pools.map((addresses) => `  - { name: ${nameOf(addresses)}, addresses: ${JSON.stringify(addresses)} }`).sort();
}
