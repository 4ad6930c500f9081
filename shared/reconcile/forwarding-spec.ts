import { openFamilies } from '../addresses/addresses.js';
import { staysPrivate } from '../addresses/private-services.js';
import { addressesInFamilies, openAddresses } from '../addresses/shown-addresses.js';
import type { Reads } from '../allocator/cluster-state.js';
import { networkProblem, unsupportedProblem } from '../allocator/data-plane-limits.js';
import type { ForwardingSpec } from '../dataplanes/data-plane.js';
import { leaseDigestsOf } from '../dataplanes/helpers.js';
import type { Service } from '../kube/objects.js';
import { isLocal, keyOf } from '../kube/service.js';
import { isNodesEntry } from '../model/network.js';
import type { Pool } from '../model/pool.js';
import { entriesFor } from '../model/pool.js';
import type { Problem } from '../model/problem.js';
import { extraForwarding } from '../outputs/publishing.js';
import type { Observed } from './observe.js';
import type { ServePlan } from './plan-types.js';

/** What to forward for a Service, or why nothing can be. Neither, if it has no ports. */
export function planForwarding(
  observed: Observed,
  { decision, bound, releasing }: Pick<ServePlan, 'decision' | 'bound' | 'releasing'>,
): { spec?: ForwardingSpec; problem?: Problem } {
  const { key, service, state } = observed;
  if (!service || !decision.pool || bound.length === 0) return {};
  const { pool } = decision;
  // The Service's own VIP would open all of its ports, including the one that was refused.
  if (decision.refusal && !pool.capabilities.movesPorts) return {};
  const problem = networkProblem(pool, state.network) ?? unsupportedProblem(service, pool);
  if (problem) return { problem };

  if (openFamilies(service).length === 0) return { problem: { code: 'no-source-range-of-family' } };
  const addresses = openAddresses(service, pool, state, podNodesFor(observed, pool));
  if (addresses.length === 0) return { problem: whyNoAddress(service, pool, state) };

  const local = isLocal(service) || extraForwarding()?.needsLocal({ ...observed, service }) === true;
  const leaseDigests = leaseDigestsOf(bound, releasing);
  const grants = bound.map(({ servicePort, protocol, port, since }) => ({
    port: servicePort,
    protocol,
    outside: port,
    since,
  }));
  const onNodes = { ...pool, nodeSelector: nodeSelectorFor(service, pool, state) };
  return { spec: { key, service, pool: onNodes, grants, addresses, local, network: state.network, leaseDigests } };
}

function whyNoAddress(service: Service, pool: Pool, state: Reads<'addresses' | 'network'>): Problem {
  if (addressesInFamilies(service, pool, state).length === 0)
    return { code: 'no-address', pool: pool.name, families: openFamilies(service) };
  return { code: staysPrivate(service) ? 'no-private-address' : 'no-selected-node', pool: pool.name };
}

/** For a data plane that opens a port on all of a node's addresses, and so must be told the nodes. */
function nodeSelectorFor(service: Service, pool: Pool, { addresses }: Reads<'addresses'>): Record<string, string> {
  if (!entriesFor(pool, keyOf(service)).some(isNodesEntry)) return pool.nodeSelector;
  return { ...pool.nodeSelector, ...addresses.selectorFor(service.metadata.labels) };
}

/** The nodes with a ready pod, if traffic reaches only a pod on the node that it arrives at. */
export function podNodesFor({ service, podNodes }: Observed, pool: Pool): Set<string> | undefined {
  return service && pool.capabilities.localPolicy && isLocal(service) ? podNodes : undefined;
}
