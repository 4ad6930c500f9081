import { ignoredByDataPlane } from '../dataplanes/capabilities.js';
import type { Service } from '../kube/objects.js';
import { annotationOf, assignedTo, keyOf, portsOf } from '../kube/service.js';
import { PIN, parsePins } from './annotations.js';
import { Availability } from './availability.js';
import { choosePorts } from './choose.js';
import type { Claim } from './claim.js';
import { MAX_PORTS } from './claim.js';
import type { ClusterState } from './cluster-state.js';
import type { Lease, LeaseView } from './lease.js';
import type { Placement } from './placement.js';
import { placementsOf } from './placement.js';
import type { Pool } from './pool.js';
import { poolNamed } from './pool.js';
import type { Grant } from './ports.js';
import { portName } from './ports.js';
import type { Caveat, Refusal } from './refusal.js';
import { currentPool, poolByAddress, poolInStatus, selectPool } from './select-pool.js';
import { statusGrants } from './service-status.js';

export interface Decision {
  /** The pool that the Service is in or, if it was refused and is in none, the one that it asked for. */
  pool?: Pool;
  /** After a refusal, only the ports that it keeps. */
  grants: Grant[];
  /** One for each grant. */
  placements: Placement[];
  refusal?: Refusal;
  caveats: Caveat[];
  /** See `Choice`. */
  blockers: Lease[];
}

/** The pool and the ports for a Service that portlease serves. Admission and the reconciler both decide here. */
export function decide(service: Service, state: ClusterState, leases: LeaseView, now: number): Decision {
  const { config, nodePorts, hostRefused } = state;
  const removedPools = leases.pools().filter((name) => !poolNamed(config, name));
  const availabilityIn = (pool: Pool, pins?: Map<string, number>): Availability =>
    new Availability(claimOf(service, pool, state, pins), pool, leases, { now, removedPools, nodePorts, hostRefused });
  const current = currentPool(service, state, leases);

  // A refused Service keeps what it has in its current pool.
  const refuse = (refusal: Refusal, asked?: Pool, blockers: Lease[] = []): Decision => {
    const pool = poolNamed(config, current);
    const nothing = { grants: [], placements: [], caveats: [], blockers };
    if (current && !pool) return { ...nothing, refusal: { code: 'pool-removed', pool: current } };
    if (!pool) return { ...nothing, pool: asked, refusal };
    const availability = availabilityIn(pool);
    const grants = availability.kept();
    return { ...nothing, pool, grants, placements: placementsOf(grants, availability), refusal };
  };

  const pool = selectPool(service, current, state, leases);
  if ('code' in pool) return refuse(pool);
  const ports = portsOf(service);
  if (ports.length > MAX_PORTS) return refuse({ code: 'too-many-ports', count: ports.length });
  const pins = parsePins(annotationOf(service, PIN) ?? '', ports);
  if ('code' in pins) return refuse(pins);

  const availability = availabilityIn(pool, pins);
  const choice = choosePorts(availability);
  if (choice.kind === 'refused') return refuse(choice.refusal, pool, choice.blockers);
  const { grants, blockers } = choice;
  const caveats = [...addressCaveats(service, pool, state), ...ignoredByDataPlane(service, pool)];
  return { pool, grants, placements: placementsOf(grants, availability), caveats, blockers };
}

/** Whether the Service waits for an operator to change the config, rather than for a port or an edit. */
export function lacksPool({ refusal }: Decision): boolean {
  return refusal?.code === 'no-pool' || refusal?.code === 'pool-removed';
}

export function claimOf(service: Service, pool: Pool, state: ClusterState, pins?: Map<string, number>): Claim {
  const { namespace, generateName, uid } = service.metadata;
  return {
    holder: keyOf(service),
    requested: portsOf(service).map(({ port, protocol }) => ({
      port,
      protocol,
      pin: pins?.get(portName({ port, protocol })),
    })),
    inStatus: poolInStatus(service, state) === pool.name ? statusGrants(service) : [],
    annotated: assignedTo(service),
    reservedAs: generateName && uid ? `${namespace}/${generateName}*` : undefined,
  };
}

function addressCaveats(service: Service, pool: Pool, state: ClusterState): Caveat[] {
  const address = service.spec.loadBalancerIP;
  if (!address || poolByAddress(service, pool.name, state) === pool) return [];
  return [{ code: 'address-ignored', address, pool: pool.name }];
}
