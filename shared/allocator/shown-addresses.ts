import { isIP } from 'node:net';
import { familyOf } from '../ip.js';
import type { EndpointSlice, Service } from '../kube/objects.js';
import { keyOf, statusAddresses } from '../kube/service.js';
import type { ClusterNode } from './addresses.js';
import { addressesOfNode, EXTERNAL_NODES, entriesFor } from './addresses.js';
import type { ClusterState } from './cluster-state.js';
import type { Pool } from './pool.js';
import { matches } from './pool.js';

const EXCLUDED_LABEL = 'node.kubernetes.io/exclude-from-external-load-balancers';

/**
 * The addresses and host names for a Service's status, given the addresses that it is forwarded on. `podNodes` are the
 * nodes with a ready pod, if traffic reaches only a pod on the node that it arrives at. The rules are in
 * docs/addresses.md.
 */
export function shownAddresses(
  service: Service,
  pool: Pool,
  forwarded: string[],
  state: ClusterState,
  podNodes?: Set<string>,
): string[] {
  // The status is what forwards, so hiding an address would close it.
  if (!pool.capabilities.movesPorts) return forwarded;
  const key = keyOf(service);
  const families = new Set(forwarded.map(familyOf));
  const isOpen = (address: string): boolean => (isIP(address) ? families.has(familyOf(address)) : families.size > 0);
  // Public addresses lead to the pool's own, and not to those that `addressesFor` gives one Service.
  const published = pool.addressesFor.has(key) ? [] : pool.publicAddresses.filter(isOpen);
  if (published.length > 0) return published;

  const { nodes } = state.network;
  const nodeOf = (address: string): ClusterNode | undefined =>
    nodes.find((node) => addressesOfNode(node).includes(address));
  const whoseNode = (addresses: string[], test: (node: ClusterNode) => boolean): string[] =>
    addresses.filter((address) => {
      const node = nodeOf(address);
      return !node || test(node);
    });
  const selected = whoseNode(forwarded, (node) => matches({ matchLabels: pool.nodeSelector }, node.labels));
  const all = preferExternal(selected, entriesFor(pool, key), state.addresses.forwardedFor(pool, key), nodeOf);
  const answering = whoseNode(all, (node) => node.ready && (podNodes?.has(node.name) ?? true));
  const wanted = whoseNode(answering, (node) => node.labels[EXCLUDED_LABEL] === undefined);

  // An empty status makes external-dns delete records, so the last resorts are what was shown, and everything.
  const before = statusAddresses(service);
  const stillShown = (addresses: string[]): string[] => addresses.filter((address) => before.includes(address));
  return [wanted, stillShown(answering), answering, stillShown(all)].find((addresses) => addresses.length > 0) ?? all;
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
