import { isIP } from 'node:net';
import type { EndpointSlice, Service } from '../kube/objects.js';
import { keyOf, statusAddresses } from '../kube/service.js';
import type { ClusterNode, Network } from '../model/network.js';
import { addressesOfNode, EXTERNAL_NODES, isExcluded } from '../model/network.js';
import type { NodeReports } from '../model/node-reports.js';
import type { Pool } from '../model/pool.js';
import { entriesFor, matches } from '../model/pool.js';
import { familyOf } from '../util/ip.js';
import { type Addresses, openFamilies } from './addresses.js';
import { privateAmong, staysPrivate } from './private-services.js';

interface AddressState {
  addresses: Addresses;
  network: Network;
}

export function nodeWith(address: string, { network }: AddressState): ClusterNode | undefined {
  return network.nodes.find((node) => addressesOfNode(node).includes(address));
}

/** The addresses whose node passes the test, and those that no node reports. */
function whoseNode(addresses: string[], state: AddressState, test: (node: ClusterNode) => boolean): string[] {
  return addresses.filter((address) => {
    const node = nodeWith(address, state);
    return !node || test(node);
  });
}

/** The pool's addresses in the Service's IP families. */
export function addressesInFamilies(service: Service, pool: Pool, state: AddressState): string[] {
  const families = openFamilies(service);
  return state.addresses
    .forwardedFor(pool, keyOf(service), service.metadata.labels)
    .filter((address) => families.includes(familyOf(address)));
}

/** The addresses on which to forward: not on a node that is left out, which may be the one with a public address. */
export function openAddresses(
  service: Service,
  pool: Pool,
  state: AddressState & { nodeReports: NodeReports },
  podNodes?: Set<string>,
): string[] {
  const ofPool = addressesInFamilies(service, pool, state);
  const allowed = staysPrivate(service) ? privateAmong(ofPool, service, pool, state) : ofPool;
  const selected = whoseNode(allowed, state, (node) => matches({ matchLabels: pool.nodeSelector }, node.labels));
  // An agent can listen only on its own host, so no other node could be shown in its place.
  if (pool.capabilities.needsAgent || !state.network.nodes.some(isExcluded)) return selected;
  const shownNodes = bestAddresses(service, pool, selected, state, podNodes).map((address) => nodeWith(address, state));
  return whoseNode(selected, state, (node) => !isExcluded(node) || shownNodes.includes(node));
}

/**
 * The addresses and host names for a Service's status, given the addresses that it is forwarded on. `podNodes` are the
 * nodes with a ready pod, if traffic reaches only a pod on the node that it arrives at. The rules are in
 * docs/reference/addresses.md.
 */
export function shownAddresses(
  service: Service,
  pool: Pool,
  forwarded: string[],
  state: AddressState,
  podNodes?: Set<string>,
): string[] {
  // The status is what forwards, so hiding an address would close it.
  if (!pool.capabilities.movesPorts) return forwarded;
  const key = keyOf(service);
  const families = new Set(forwarded.map(familyOf));
  const isOpen = (address: string): boolean => (isIP(address) ? families.has(familyOf(address)) : families.size > 0);
  // Public addresses lead to the pool's own, and not to those that `addressesFor` gives one Service.
  const published = pool.addressesFor.has(key) ? [] : pool.publicAddresses.filter(isOpen);
  return published.length > 0 ? published : bestAddresses(service, pool, forwarded, state, podNodes);
}

function bestAddresses(
  service: Service,
  pool: Pool,
  forwarded: string[],
  state: AddressState,
  podNodes?: Set<string>,
): string[] {
  const key = keyOf(service);
  const included = (addresses: string[]): string[] => whoseNode(addresses, state, (node) => !isExcluded(node));
  const preferred = (addresses: string[]): string[] =>
    preferExternal(addresses, entriesFor(pool, key), state.addresses.forwardedFor(pool, key), (address) =>
      nodeWith(address, state),
    );
  const answeringIn = (addresses: string[]): string[] =>
    whoseNode(addresses, state, (node) => node.ready && (podNodes?.has(node.name) ?? true));
  // An excluded node's ExternalIP must not hide the other nodes.
  const [all, wanted] = [preferred(forwarded), preferred(included(forwarded))];
  const answering = answeringIn(all);

  // An empty status makes external-dns delete records, so the last resorts are what was shown, and everything.
  const before = statusAddresses(service);
  const stillShown = (addresses: string[]): string[] => addresses.filter((address) => before.includes(address));
  const choices = [answeringIn(wanted), stillShown(answering), answering, stillShown(wanted), stillShown(all), wanted];
  return choices.find((addresses) => addresses.length > 0) ?? all;
}

/** Under `external-nodes`, if any of these nodes has an ExternalIP, those replace the nodes' other addresses. */
function preferExternal(
  addresses: string[],
  entries: string[],
  ofPool: string[],
  nodeOf: (address: string) => ClusterNode | undefined,
): string[] {
  if (!entries.includes(EXTERNAL_NODES)) return addresses;
  // Behind one-to-one NAT an agent can listen only on the InternalIP, which the ExternalIP then leads to.
  const external = addresses.flatMap((address) =>
    (nodeOf(address)?.externalIPs ?? []).filter((ip) => familyOf(ip) === familyOf(address) && ofPool.includes(ip)),
  );
  if (external.length === 0) return addresses;
  return [...new Set([...external, ...addresses.filter((address) => entries.includes(address) || !nodeOf(address))])];
}

/** The nodes that have a ready pod among these endpoints. */
export function nodesWithReadyPods(slices: EndpointSlice[]): Set<string> {
  const endpoints = slices.flatMap((slice) => slice.endpoints ?? []);
  return new Set(
    endpoints.flatMap(({ conditions, nodeName }) => (conditions?.ready === false ? [] : (nodeName ?? []))),
  );
}
