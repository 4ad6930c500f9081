import { ASSIGNED_POOL } from '../leasing/annotations.js';
import { Availability } from '../leasing/availability.js';
import type { Lease, LeaseState, LeaseView } from '../leasing/lease.js';
import type { Pool } from '../leasing/pool.js';
import { type Grant, outsideName, type Port, portName } from '../leasing/ports.js';
import { claimOf } from './decide.js';
import type { Facts } from './facts.js';
import { HELPER_POOL, ownerOfHelper } from './helper-names.js';
import { poolShownBy, wantedPool } from './select-pool.js';
import { annotationOf, holderOf, ingressOf, isCompanion, portsOf, type Service } from './service.js';
import { byAdoptionOrder, shownGrants, shownPorts, showsAnyOf, standingOf } from './standing.js';

const NO_LEASES: LeaseView = {
  at: () => undefined,
  nextFree: (_pool, port) => port,
  of: () => [],
  all: () => [],
  pools: () => [],
};

/** A pool's leases as the Services alone tell them. A status outranks a companion, and both an annotation. */
export function recoverLeases(poolName: string, services: Service[], facts: Facts, now: number): Lease[] {
  const pool = facts.config.pools.find(({ name }) => name === poolName);
  const leases = new Map<string, Lease>();
  const add = (holder: string, uid: string | undefined, state: LeaseState, grants: Grant[]): void => {
    for (const grant of grants) {
      if (leases.has(outsideName(grant))) continue;
      const { outside: port, protocol, port: servicePort } = grant;
      leases.set(outsideName(grant), {
        pool: poolName,
        port,
        protocol,
        state,
        holder,
        servicePort,
        uid: uid ?? '',
        since: now,
      });
    }
  };
  const ordered = services.toSorted(byAdoptionOrder);
  const ours = new Set(ordered.filter((service) => standingOf(service, facts.config) === 'ours'));
  const covered = pool ? facts.addresses.coveredBy(pool) : [];

  for (const service of ours) {
    if (poolShownBy(service, facts) !== poolName) continue;
    add(holderOf(service), service.metadata.uid, 'bound', [...shownGrants(service), ...unmoved(shownPorts(service))]);
  }
  // A companion may forward a port that no status shows, so it must be withdrawn before the port is given away.
  for (const companion of ordered.filter((service) => isCompanion(service) && ingressOf(service).length > 0)) {
    const owner = ownerOfHelper(companion);
    if (owner && annotationOf(companion, HELPER_POOL) === poolName) {
      add(owner, undefined, 'releasing', unmoved(portsOf(companion)));
    }
  }
  for (const service of ordered.filter((each) => !isCompanion(each) && showsAnyOf(each, covered))) {
    add(holderOf(service), service.metadata.uid, 'foreign', unmoved(shownPorts(service)));
  }
  for (const service of ours) {
    if (pool && ingressOf(service).length === 0) {
      add(holderOf(service), service.metadata.uid, 'bound', believableWishes(service, pool, facts, now, leases));
    }
  }
  return [...leases.values()];
}

function unmoved(ports: Port[]): Grant[] {
  return ports.map(({ port, protocol }) => ({ port, protocol, outside: port }));
}

/** All of the annotation's ports if the pool could have given them and they are free, else none. */
function believableWishes(service: Service, pool: Pool, facts: Facts, now: number, taken: Map<string, Lease>): Grant[] {
  if (annotationOf(service, ASSIGNED_POOL) !== pool.name) return [];
  try {
    if (wantedPool(service, undefined, facts, NO_LEASES) !== pool.name) return [];
  } catch {
    return [];
  }
  const claim = claimOf(service, pool, facts);
  const wanted = new Set(claim.wants.map(portName));
  const availability = new Availability(claim, pool, NO_LEASES, { now });
  const wishes = claim.wishes.filter(
    (wish) => wanted.has(portName(wish)) && availability.couldGive(wish, wish.outside),
  );
  const free = (wish: Grant): boolean => !taken.has(outsideName(wish)) && !availability.obstacle(wish, wish.outside);
  return wishes.every(free) ? wishes : [];
}
