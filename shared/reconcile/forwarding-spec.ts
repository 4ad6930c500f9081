import { openFamilies } from '../allocator/addresses.js';
import { grantIn } from '../allocator/lease.js';
import { networkProblem, unsupportedProblem } from '../dataplanes/capabilities.js';
import type { ForwardingSpec } from '../dataplanes/data-plane.js';
import { BOUND_DIGEST, digestOfLeases, RELEASED_DIGEST } from '../dataplanes/helpers.js';
import type { ForwardingProblem } from '../dataplanes/problem.js';
import { familyOf } from '../ip.js';
import type { LeasePlan } from './lease-plan.js';
import type { Observed } from './observe.js';

/** What to forward for a Service, or why nothing can be. Neither, if it has no ports. */
export function planForwarding(
  { key, service, state }: Observed,
  { decision, bound, releasing }: LeasePlan,
): { spec?: ForwardingSpec; problem?: ForwardingProblem } {
  if (!service || !decision?.pool || bound.length === 0) return {};
  const { pool } = decision;
  // The Service's own VIP would open all of its ports, including the one that was refused.
  if (decision.refusal && !pool.capabilities.movesPorts) return {};
  const problem = networkProblem(pool, state.network) ?? unsupportedProblem(service, pool);
  if (problem) return { problem };

  const families = openFamilies(service);
  if (families.length === 0) return { problem: { code: 'no-source-range-of-family' } };
  const addresses = state.addresses.forwardedFor(pool, key).filter((address) => families.includes(familyOf(address)));
  if (addresses.length === 0) return { problem: { code: 'no-address', pool: pool.name, families } };

  const leaseDigests = {
    [BOUND_DIGEST]: digestOfLeases(bound),
    ...(releasing.length > 0 && { [RELEASED_DIGEST]: digestOfLeases(releasing) }),
  };
  const grants = bound.map((lease) => ({ ...grantIn(lease), since: lease.since }));
  return { spec: { key, service, pool, grants, addresses, nodes: state.network.nodes, leaseDigests } };
}
