import { Availability, describeObstacle } from './availability.js';
import { type AllocationContext, type Claim, groupsOf } from './claim.js';
import type { LeaseView } from './lease.js';
import { ownNumber, type Pool } from './pool.js';
import { type Grant, portName } from './ports.js';

export interface Reason {
  grant: Grant;
  /** On another number than its owner asked for. */
  moved: boolean;
  why: string;
}

/** Why each port is where it is, as things stand now. */
export function reasonsFor(
  grants: Grant[],
  claim: Claim,
  pool: Pool,
  leases: LeaseView,
  context: AllocationContext,
): Reason[] {
  const availability = new Availability(claim, pool, leases, context);
  const pins = new Map(claim.requested.map((requested) => [portName(requested), requested.pin]));
  const inTheWay = (grant: Grant): string | undefined => {
    const port = ownNumber(pool, grant.port);
    const obstacle = availability.obstacle(grant, port);
    return obstacle && `${portName({ port, protocol: grant.protocol })} ${describeObstacle(obstacle)}`;
  };
  const causes = new Map<Grant, string | undefined>();
  for (const group of groupsOf(grants.filter((grant) => grant.outside !== grant.port))) {
    const own = group.map(inTheWay);
    const shared = own.find(Boolean);
    for (const [index, grant] of group.entries()) causes.set(grant, own[index] ?? shared);
  }
  return grants.map((grant): Reason => {
    if (pins.get(portName(grant)) === grant.outside) return { grant, moved: false, why: 'it is pinned' };
    if (grant.outside === grant.port) return { grant, moved: false, why: 'it has its own number' };
    if (grant.outside === ownNumber(pool, grant.port)) {
      return { grant, moved: true, why: 'RootlessKit adds 10000 to ports up to 1024' };
    }
    return { grant, moved: true, why: causes.get(grant) ?? 'it had this port before, and ports never move back' };
  });
}

export function describeMove({ grant, why }: Reason): string {
  return `${portName(grant)} is served on port ${grant.outside}: ${why}`;
}
