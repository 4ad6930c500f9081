import { familyOf } from '../allocator/addresses.js';
import type { ClusterState } from '../allocator/cluster-state.js';
import type { Lease } from '../allocator/lease.js';
import { versionOf } from '../allocator/lease.js';
import { whyUnable, whyUnsafe } from '../dataplanes/capabilities.js';
import type { ForwardingSpec } from '../dataplanes/data-plane.js';
import { digest } from '../dataplanes/helpers.js';
import type { Service } from '../kube/service.js';
import { keyOf, sourceRangesOf } from '../kube/service.js';
import type { LeasePlan } from './lease-plan.js';

/** What to forward for a Service, or why nothing can be. */
export function exposureOf(
  service: Service | undefined,
  intent: LeasePlan,
  state: ClusterState,
): { exposure?: ForwardingSpec; problem?: string } {
  const { decision, bound, releasing } = intent;
  if (!service || !decision?.pool || bound.length === 0) return {};
  const { pool } = decision;
  // A VIP opens all of the Service's ports, the refused one too.
  if (decision.kind === 'refused' && pool.dataPlane === 'status-only') return {};
  const problem = whyUnsafe(pool, state.network) ?? whyUnable(service, pool);
  if (problem) return { problem };

  const holder = keyOf(service);
  // kube-proxy lets everyone in on a family for which there is no range.
  const guarded = sourceRangesOf(service).map(familyOf);
  const families = (service.spec.ipFamilies ?? ['IPv4']).filter(
    (family) => guarded.length === 0 || guarded.some((each) => each === family),
  );
  if (families.length === 0) return { problem: 'loadBalancerSourceRanges has no range of its IP family: add one' };
  const addresses = state.addresses.servingFor(pool, holder).filter((address) => families.includes(familyOf(address)));
  if (addresses.length === 0) {
    return {
      problem: `pool ${pool.name} has no ${families.join(' or ')} address now: check its addresses, and that a node is Ready`,
    };
  }

  const versions = (leases: Lease[]): string => digest(leases.map(versionOf).sort().join(), 12);
  const fence = {
    'portlease.dev/bound': versions(bound),
    ...(releasing.length > 0 && { 'portlease.dev/released': versions(releasing) }),
  };
  const grants = bound.map(({ servicePort, protocol, port, since }) => ({
    port: servicePort,
    protocol,
    outside: port,
    since,
  }));
  return { exposure: { holder, service, pool, grants, addresses, nodes: state.network.nodes, fence } };
}
