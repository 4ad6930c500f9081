import { networkInterfaces } from 'node:os';
import { InputError } from '../../shared/util/errors.js';
import type { ClusterNetworks } from './cluster-networks.js';
import type { Description } from './host.js';
import { Host, parseDestination } from './host.js';
import { parseNodeName } from './layout.js';
import type { Step } from './scripts.js';

/** A host, and what it has said of itself. */
export interface End extends Description {
  host: Host;
}

export function vpsAt(destination: string): Host {
  const checked = parseDestination(destination);
  return new Host(checked.replace(/^.*(@|\/\/)/, ''), checked);
}

/** The nodes that `--node NAME[=SSH-DESTINATION]` names, or every node. */
export function nodesAt(flags: string[] | undefined, { nodes }: ClusterNetworks): Host[] {
  const local = Object.values(networkInterfaces()).flatMap((entries = []) => entries.map(({ address }) => address));
  const hosts = (flags ?? [...nodes.keys()]).map((flag) => {
    const [written = '', ...rest] = flag.split('=');
    const name = parseNodeName(written);
    const addresses = nodes.get(name);
    if (rest.length > 0) return new Host(name, parseDestination(rest.join('=')));
    if (!addresses?.[0])
      throw new InputError(
        `the cluster has no ${addresses ? 'InternalIP for the ' : ''}node ${name}: see kubectl get nodes, or pass --node ${name}=SSH-DESTINATION`,
      );
    return new Host(name, addresses.some((each) => local.includes(each)) ? undefined : parseDestination(addresses[0]));
  });
  if (hosts.length === 0) throw new InputError('the cluster has no nodes: see kubectl get nodes');
  return [...new Map(hosts.map((host) => [host.name, host])).values()];
}

/** Runs a step that changes nothing on each host, one at a time, since each may ask for a password. */
export async function reachAll(hosts: [Host, Step][], { nodes }: ClusterNetworks): Promise<End[]> {
  const ends: End[] = [];
  for (const [host, step] of hosts) {
    const end = await host.run(step).then(
      (description) => ({ ...description, host }),
      (error: unknown) => {
        throw error instanceof InputError ? new InputError(`nothing was changed. ${error.message}`) : error;
      },
    );
    const twin = ends.find(({ id }) => id === end.id);
    if (twin) throw new InputError(`${twin.host.name} and ${host.name} lead to the same host: correct a destination`);
    const expected = ends.length > 0 && end.addresses.length > 0 ? nodes.get(host.name) : undefined;
    if (expected?.length && !end.addresses.some((cidr) => expected.includes(cidr.split('/')[0] ?? '')))
      throw new InputError(
        `the host that was reached for the node ${host.name} lacks its address ${expected[0]}: correct --node ${host.name}=SSH-DESTINATION`,
      );
    ends.push(end);
  }
  return ends;
}
