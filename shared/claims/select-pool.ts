import ipaddr from 'ipaddr.js';
import { ASSIGNED_POOL, POOL } from '../leasing/annotations.js';
import { InputError, quote } from '../leasing/input-error.js';
import type { LeaseView } from '../leasing/lease.js';
import { matches, type Pool, poolNamed } from '../leasing/pool.js';
import type { Facts } from './facts.js';
import { annotationOf, holderOf, ingressOf, type Service } from './service.js';
import { rivalOf, showsAnyOf } from './standing.js';

function admits(pool: Pool, { metadata }: Service, facts: Facts): boolean {
  const namespace = metadata.namespace ?? '';
  return (
    (pool.namespaces?.includes(namespace) ?? true) &&
    matches(pool.namespaceSelector, facts.namespaceLabels?.get(namespace)) &&
    matches(pool.serviceSelector, metadata.labels)
  );
}

/** The pool whose addresses the Service's status stands for. It may have left the config. */
export function poolShownBy(service: Service, facts: Facts): string | undefined {
  if (ingressOf(service).length === 0) return undefined;
  const assigned = rivalOf(service) ? undefined : annotationOf(service, ASSIGNED_POOL);
  // The address outranks the annotation, which admission changes first when a Service changes pool.
  const byAddress = facts.config.pools.find((pool) => showsAnyOf(service, facts.addresses.coveredBy(pool)));
  const retired = assigned !== undefined && !poolNamed(facts.config, assigned);
  return retired ? assigned : (byAddress?.name ?? assigned);
}

/** The pool that the Service is in. Anyone can write the annotation, so a lease or a status must bear it out. */
export function currentPool(service: Service, facts: Facts, leases: LeaseView): string | undefined {
  const { uid } = service.metadata;
  if (!uid) return undefined;
  const own = leases.of(holderOf(service)).filter((lease) => lease.state !== 'remembered' && lease.state !== 'foreign');
  const assigned = annotationOf(service, ASSIGNED_POOL);
  const held = own.find((lease) => lease.pool === assigned) ?? own.find((lease) => lease.uid === uid);
  return held?.pool ?? poolShownBy(service, facts);
}

/** The pool that `spec.loadBalancerIP` names, if there is one that the Service may use. */
export function poolByAddress(service: Service, current: string | undefined, facts: Facts): Pool | undefined {
  const address = service.spec.loadBalancerIP?.trim() ?? '';
  // Most Services have none, and ipaddr finds that out by throwing, which is slow.
  if (!address || !ipaddr.isValid(address)) return undefined;
  const pool = facts.addresses.poolWith(ipaddr.parse(address).toString(), facts.config);
  return pool && (pool.name === current || admits(pool, service, facts)) ? pool : undefined;
}

/** The name of the pool that the Service should be in, which is not in the config if its current one has left. */
export function wantedPool(
  service: Service,
  current: string | undefined,
  facts: Facts,
  leases: LeaseView,
): string | undefined {
  const { pools } = facts.config;
  const asked = annotationOf(service, POOL)?.toLowerCase();
  if (asked !== undefined && asked !== current) {
    const pool = poolNamed(facts.config, asked);
    const names = pools.map(({ name }) => name).join(', ');
    if (!pool) throw new InputError(`${POOL}: there is no pool ${quote(asked)}. Write one of: ${names}`);
    if (!admits(pool, service, facts)) {
      throw new InputError(`${POOL}: pool ${asked} does not admit this Service. See its namespaces and selectors`);
    }
  }
  const settled = asked ?? poolByAddress(service, current, facts)?.name ?? current;
  if (settled !== undefined) return settled;

  const admitting = pools.filter((pool) => admits(pool, service, facts)).map((pool) => pool.name);
  const earlier = leases
    .of(holderOf(service))
    .filter((lease) => lease.state !== 'foreign')
    .sort((a, b) => b.since - a.since);
  const wished = [annotationOf(service, ASSIGNED_POOL), ...earlier.map((lease) => lease.pool)];
  return wished.find((name) => name !== undefined && admitting.includes(name)) ?? admitting[0];
}
