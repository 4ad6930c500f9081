import { familyOf } from '../claims/addresses.js';
import type { Facts } from '../claims/facts.js';
import { digest } from '../claims/helper-names.js';
import { holderOf, type Service, sourceRangesOf } from '../claims/service.js';
import { whyUnable, whyUnsafe } from '../dataplanes/abilities.js';
import type { Exposure } from '../dataplanes/data-plane.js';
import { type Lease, versionOf } from '../leasing/lease.js';
import type { Intent } from './intent.js';

/** What to forward for a Service, or why nothing can be. */
export function exposureOf(
  service: Service | undefined,
  intent: Intent,
  facts: Facts,
): { exposure?: Exposure; problem?: string } {
  const { decision, bound, releasing } = intent;
  if (!service || !decision?.pool || bound.length === 0) return {};
  const { pool } = decision;
  // A VIP opens all of the Service's ports, the refused one too.
  if (decision.kind === 'refused' && pool.dataPlane === 'status-only') return {};
  const problem = whyUnsafe(pool, facts.network) ?? whyUnable(service, pool);
  if (problem) return { problem };

  const holder = holderOf(service);
  // kube-proxy lets everyone in on a family for which there is no range.
  const guarded = sourceRangesOf(service).map(familyOf);
  const families = (service.spec.ipFamilies ?? ['IPv4']).filter(
    (family) => guarded.length === 0 || guarded.some((each) => each === family),
  );
  if (families.length === 0) return { problem: 'loadBalancerSourceRanges has no range of its IP family: add one' };
  const addresses = facts.addresses.servingFor(pool, holder).filter((address) => families.includes(familyOf(address)));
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
  return { exposure: { holder, service, pool, grants, addresses, nodes: facts.network.nodes, fence } };
}
