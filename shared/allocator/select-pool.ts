import ipaddr from 'ipaddr.js';
import { InputError, quote } from '../errors.js';
import type { Service } from '../kube/service.js';
import { annotationOf, ingressOf, keyOf } from '../kube/service.js';
import { ASSIGNED_POOL, POOL } from './annotations.js';
import type { ClusterState } from './cluster-state.js';
import type { LeaseView } from './lease.js';
import { otherStatusWriter, showsAnyOf } from './ownership.js';
import type { Pool } from './pool.js';
import { matches, poolNamed } from './pool.js';

function admits(pool: Pool, { metadata }: Service, state: ClusterState): boolean {
  const namespace = metadata.namespace ?? '';
  return (
    (pool.namespaces?.includes(namespace) ?? true) &&
    matches(pool.namespaceSelector, state.namespaceLabels?.get(namespace)) &&
    matches(pool.serviceSelector, metadata.labels)
  );
}

/** The pool whose addresses the Service's status stands for. It may have left the config. */
export function poolInStatus(service: Service, state: ClusterState): string | undefined {
  if (ingressOf(service).length === 0) return undefined;
  const assigned = otherStatusWriter(service) ? undefined : annotationOf(service, ASSIGNED_POOL);
  // The address outranks the annotation, which admission changes first when a Service changes pool.
  const byAddress = state.config.pools.find((pool) => showsAnyOf(service, state.addresses.coveredBy(pool)));
  const retired = assigned !== undefined && !poolNamed(state.config, assigned);
  return retired ? assigned : (byAddress?.name ?? assigned);
}

/** The pool that the Service is in. Anyone can write the annotation, so a lease or a status must bear it out. */
export function currentPool(service: Service, state: ClusterState, leases: LeaseView): string | undefined {
  const { uid } = service.metadata;
  if (!uid) return undefined;
  const own = leases.of(keyOf(service)).filter((lease) => lease.state !== 'remembered' && lease.state !== 'foreign');
  const assigned = annotationOf(service, ASSIGNED_POOL);
  const held = own.find((lease) => lease.pool === assigned) ?? own.find((lease) => lease.uid === uid);
  return held?.pool ?? poolInStatus(service, state);
}

/** The pool that `spec.loadBalancerIP` names, if there is one that the Service may use. */
export function poolByAddress(service: Service, current: string | undefined, state: ClusterState): Pool | undefined {
  const address = service.spec.loadBalancerIP?.trim() ?? '';
  // Most Services have none, and ipaddr finds that out by throwing, which is slow.
  if (!address || !ipaddr.isValid(address)) return undefined;
  const pool = state.addresses.poolWith(ipaddr.parse(address).toString(), state.config);
  return pool && (pool.name === current || admits(pool, service, state)) ? pool : undefined;
}

/** The name of the pool that the Service should be in, which is not in the config if its current one has left. */
export function selectPool(
  service: Service,
  current: string | undefined,
  state: ClusterState,
  leases: LeaseView,
): string | undefined {
  const { pools } = state.config;
  const asked = annotationOf(service, POOL)?.toLowerCase();
  if (asked !== undefined && asked !== current) {
    const pool = poolNamed(state.config, asked);
    const names = pools.map(({ name }) => name).join(', ');
    if (!pool) throw new InputError(`${POOL}: there is no pool ${quote(asked)}. Write one of: ${names}`);
    if (!admits(pool, service, state)) {
      throw new InputError(`${POOL}: pool ${asked} does not admit this Service. See its namespaces and selectors`);
    }
  }
  const settled = asked ?? poolByAddress(service, current, state)?.name ?? current;
  if (settled !== undefined) return settled;

  const admitting = pools.filter((pool) => admits(pool, service, state)).map((pool) => pool.name);
  const earlier = leases
    .of(keyOf(service))
    .filter((lease) => lease.state !== 'foreign')
    .sort((a, b) => b.since - a.since);
  const wished = [annotationOf(service, ASSIGNED_POOL), ...earlier.map((lease) => lease.pool)];
  return wished.find((name) => name !== undefined && admitting.includes(name)) ?? admitting[0];
}
