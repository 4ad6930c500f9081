import { join } from 'node:path';
import { ROUTER } from '../../shared/annotations/names.js';
import type { Parts } from '../../shared/portlease.js';
import { InputError, messageOf, printable } from '../../shared/util/errors.js';
import type { ClusterNetworks } from './cluster-networks.js';
import { checkSubnetIsFree, readClusterNetworks } from './cluster-networks.js';
import { nodeFile, readFolder, VPS_FILE, writeFolder } from './folder.js';
import { newPrivateKey } from './keys.js';
import type { Tunnel } from './layout.js';
import {
  DEFAULT_SUBNET,
  formatSubnet,
  gatewayOf,
  parseEndpoint,
  parseNodeName,
  parseSubnet,
  withNodes,
} from './layout.js';
import { nodeConfig } from './node-config.js';
import { vpsConfig } from './vps-config.js';

export interface TunnelOptions {
  endpoint: string;
  out: string;
  node?: string[];
  subnet?: string;
}

/** Writes the wg-quick configs of a VPS and the nodes. It checks everything first, and only reads the cluster. */
export async function tunnel(connect: () => Parts<'api' | 'records'>, options: TunnelOptions): Promise<void> {
  const endpoint = parseEndpoint(options.endpoint);
  const asked = options.subnet === undefined ? undefined : parseSubnet(options.subnet);
  const named = options.node?.map(parseNodeName);
  const earlier = await readFolder(options.out);
  if (earlier && asked && formatSubnet(asked) !== formatSubnet(earlier.subnet))
    throw new InputError(
      `${options.out} has the subnet ${formatSubnet(earlier.subnet)}: leave out --subnet, or use a new folder`,
    );
  const base = earlier ?? { subnet: asked ?? parseSubnet(DEFAULT_SUBNET), vpsKey: newPrivateKey(), peers: [] };

  const cluster = await readCluster(connect, named !== undefined);
  if (cluster) checkSubnetIsFree(base.subnet, cluster);
  const nodes = named ?? cluster?.nodes.map(parseNodeName) ?? [];
  if (nodes.length === 0) throw new InputError('the cluster has no nodes: name each with --node');
  for (const node of nodes)
    if (cluster && !cluster.nodes.includes(node)) console.error(`Warning: the cluster has no node ${node} yet.`);

  const layout = withNodes({ ...base, endpoint }, nodes);
  const files = new Map([[VPS_FILE, vpsConfig(layout)]]);
  for (const peer of layout.peers) {
    if (peer.privateKey) files.set(nodeFile(peer.node), nodeConfig(layout, peer));
    else
      console.error(
        `${nodeFile(peer.node)} is not in the folder, so its key stays. For a new one, delete its [Peer] in ${VPS_FILE}.`,
      );
  }
  await writeFolder(options.out, files);
  console.log(
    instructions(
      layout,
      [...files.keys()].map((name) => printable(join(options.out, name))),
    ),
  );
}

async function readCluster(
  connect: () => Parts<'api' | 'records'>,
  isOptional: boolean,
): Promise<ClusterNetworks | undefined> {
  try {
    return await readClusterNetworks(connect());
  } catch (error) {
    if (!isOptional)
      throw new InputError(`the nodes could not be listed (${messageOf(error)}): or name each with --node`);
    console.error(`Warning: the subnet was not checked against the cluster's networks: ${printable(messageOf(error))}`);
    return undefined;
  }
}

function instructions({ endpoint, subnet }: Tunnel, files: string[]): string {
  return `Wrote ${new Intl.ListFormat('en-GB').format(files)}. They hold private keys.

1. On the VPS, save ${VPS_FILE} as /etc/wireguard/portlease.conf, and run as root:
     apt-get install wireguard-tools nftables miniupnpd-nftables   # answer no to starting miniupnpd
     systemctl enable --now wg-quick@portlease
   In the provider's firewall, open ${endpoint.port}/UDP and the ports of your Services.

2. On each node, save its file as /etc/wireguard/portlease.conf, and run as root:
     apt-get install wireguard-tools nftables
     systemctl enable --now wg-quick@portlease
   Where it runs already: systemctl restart wg-quick@portlease. With no systemd: wg-quick up portlease.

3. Add this to the pool in portlease-config, with the namespaces that may use the VPS:
     router: { namespaces: [games], gateway: ${gatewayOf(subnet)} }

4. Give each Service that the Internet should reach the annotation ${ROUTER}: "true".`;
}
