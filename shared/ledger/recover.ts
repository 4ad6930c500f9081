import { ASSIGNED_POOL } from '../allocator/annotations.js';
import type { ClusterState } from '../allocator/cluster-state.js';
import { availabilityFor } from '../allocator/decide.js';
import type { Lease, LeaseState } from '../allocator/lease.js';
import { NO_LEASES } from '../allocator/lease.js';
import { byAdoptionOrder, ownershipOf } from '../allocator/ownership.js';
import type { Pool } from '../allocator/pool.js';
import type { Grant, Port } from '../allocator/ports.js';
import { outsideName, portName } from '../allocator/ports.js';
import { poolInStatus, selectPool } from '../allocator/select-pool.js';
import { showsAnyOf, statusGrants, statusPorts } from '../allocator/service-status.js';
import { HELPER_POOL, ownerOfHelper } from '../dataplanes/helpers.js';
import type { Service } from '../kube/objects.js';
import { annotationOf, ingressOf, isCompanion, keyOf, portsOf, splitKey } from '../kube/service.js';

/** Rebuilds a pool's leases from the Services. A status outranks a companion, and both outrank an annotation. */
export function recoverLeases(poolName: string, services: Service[], state: ClusterState, now: number): Lease[] {
  const pool = state.config.pools.find(({ name }) => name === poolName);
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
  const ours = new Set(ordered.filter((service) => ownershipOf(service, state, NO_LEASES) === 'ours'));
  const [covered, reach] = pool ? [state.addresses.coveredBy(pool), state.addresses.reachOf(pool)] : [[], []];

  for (const service of ours) {
    if (poolInStatus(service, state) !== poolName) continue;
    add(keyOf(service), service.metadata.uid, 'bound', [...statusGrants(service), ...unmoved(statusPorts(service))]);
  }
  // A companion may forward a port that no status shows, so it must be withdrawn before the port is given away.
  for (const companion of ordered.filter((service) => isCompanion(service) && ingressOf(service).length > 0)) {
    const owner = ownerOfHelper(companion);
    const inPlace = owner && [splitKey(owner).namespace, state.namespace].includes(companion.metadata.namespace ?? '');
    if (inPlace && annotationOf(companion, HELPER_POOL) === poolName) {
      add(owner, undefined, 'releasing', unmoved(portsOf(companion)));
    }
  }
  for (const service of ordered.filter(
    (each) => !isCompanion(each) && showsAnyOf(each, ours.has(each) ? covered : reach),
  )) {
    add(keyOf(service), service.metadata.uid, 'foreign', unmoved(statusPorts(service)));
  }
  for (const service of ours) {
    if (pool && ingressOf(service).length === 0) {
      add(keyOf(service), service.metadata.uid, 'bound', annotatedGrants(service, pool, state, now, leases));
    }
  }
  return [...leases.values()];
}

function unmoved(ports: Port[]): Grant[] {
  return ports.map(({ port, protocol }) => ({ port, protocol, outside: port }));
}

/** Anyone can write the annotation, so its ports count only if all are free and the pool could have given them. */
function annotatedGrants(
  service: Service,
  pool: Pool,
  state: ClusterState,
  now: number,
  taken: Map<string, Lease>,
): Grant[] {
  if (annotationOf(service, ASSIGNED_POOL) !== pool.name) return [];
  if (selectPool(service, undefined, state, NO_LEASES) !== pool) return [];
  const availability = availabilityFor(service, pool, state, NO_LEASES, now);
  const { claim } = availability;
  const wanted = new Set(claim.requested.map(portName));
  const annotated = claim.annotated.filter((grant) => wanted.has(portName(grant)) && availability.couldGrant(grant));
  const free = (grant: Grant): boolean => !taken.has(outsideName(grant)) && !availability.conflict(grant);
  return annotated.every(free) ? annotated : [];
}
