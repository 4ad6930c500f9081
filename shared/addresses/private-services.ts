// Some Services must never be reachable from the Internet, whatever their pool's addresses are. A feature says which.

import { isIP } from 'node:net';
import type { Service } from '../kube/objects.js';
import { keyOf } from '../kube/service.js';
import type { Network } from '../model/network.js';
import { addressesOfNode } from '../model/network.js';
import type { NodeReports } from '../model/node-reports.js';
import { addressOf } from '../model/node-reports.js';
import type { Pool } from '../model/pool.js';
import { familyOf, isPublicAddress } from '../util/ip.js';

export const PRIVATE_SERVICES: ((service: Service) => boolean)[] = [];

export function staysPrivate(service: Service): boolean {
  return PRIVATE_SERVICES.some((isPrivate) => isPrivate(service));
}

interface Nodes {
  network: Network;
  nodeReports: NodeReports;
}

/** A host name may lead anywhere. */
export function mayBePublic(addressOrName: string): boolean {
  return !isIP(addressOrName) || isPublicAddress(addressOrName);
}

/** A public address of any node in one of these families, whether its status or only its interfaces have it. */
export function publicAddressOfNodes(families: string[], { network, nodeReports }: Nodes): string | undefined {
  const onInterfaces = [...nodeReports.byNode.values()].flatMap(({ networks = [] }) => networks.map(addressOf));
  return [...network.nodes.flatMap(addressesOfNode), ...onInterfaces].find(
    (address) => families.includes(familyOf(address)) && isPublicAddress(address),
  );
}

/** Those of a pool's addresses that nothing from the Internet is known to lead to. */
export function privateAmong(addresses: string[], service: Service, pool: Pool, nodes: Nodes): string[] {
  const isBehindNat = !pool.addressesFor.has(keyOf(service)) && pool.publicAddresses.some(mayBePublic);
  const opensOthers = pool.capabilities.takesAllAddresses && publicAddressOfNodes(addresses.map(familyOf), nodes);
  if (isBehindNat || opensOthers) return [];
  // On AWS and Oracle Cloud, a node's ExternalIP is a NAT that leads to its private address.
  const exposed = nodes.network.nodes.filter(({ externalIPs }) => externalIPs.some(isPublicAddress));
  const ofExposed = exposed.flatMap(addressesOfNode);
  return addresses.filter((address) => !isPublicAddress(address) && !ofExposed.includes(address));
}
