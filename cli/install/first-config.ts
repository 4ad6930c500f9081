import type { Surroundings } from '../../shared/config/first-config.js';
import { namesOf } from '../../shared/config/other-load-balancers.js';
import { OUR_CLASS } from '../../shared/model/classes.js';
import { EXTERNAL_NODES } from '../../shared/model/network.js';

/** Why the first config departs from the defaults, where it does. */
export function reasonsForFirstConfig({ rivals = [], external, nodeSelector }: Surroundings): string[] {
  const [first] = rivals;
  const share =
    rivals.length === 1 && first?.product === 'ServiceLB'
      ? 'what it leaves pending'
      : `Services with loadBalancerClass: ${OUR_CLASS}. To take over, run portlease install --replace`;
  return [
    first && `${namesOf(rivals)} ${rivals.length > 1 ? 'run' : 'runs'} here. portlease will serve only ${share}.`,
    external &&
      `Node ${external.name} has the ExternalIP ${external.externalIPs[0]}, so the pool has addresses: [${EXTERNAL_NODES}] and Services show ExternalIPs.`,
    nodeSelector &&
      `ServiceLB runs only on nodes labelled ${Object.keys(nodeSelector)}, so the pool selects the same ones.`,
  ].filter((line) => line !== undefined);
}
