import { InputError, quote } from '../errors.js';
import type { Service } from '../kube/service.js';
import { annotationOf, assignedTo, keyOf, portsOf } from '../kube/service.js';
import { PIN, POOL, parsePins } from './annotations.js';
import { Availability } from './availability.js';
import { choosePorts } from './choose.js';
import type { AllocationContext, Claim } from './claim.js';
import { MAX_PORTS } from './claim.js';
import type { ClusterState } from './cluster-state.js';
import type { Lease, LeaseView } from './lease.js';
import { statusGrants } from './ownership.js';
import type { Pool } from './pool.js';
import { poolNamed } from './pool.js';
import type { Grant } from './ports.js';
import { portName } from './ports.js';
import type { Reason } from './reasons.js';
import { reasonsFor } from './reasons.js';
import { currentPool, poolByAddress, poolInStatus, selectPool } from './select-pool.js';

export interface Decision {
  /**
   * `refused`: `grants` are only the ports that it keeps. `homeless`: no pool admits it.
   * `stranded`: its pool left the config, and it stays as it is.
   */
  kind: 'granted' | 'refused' | 'homeless' | 'stranded';
  pool?: Pool;
  grants: Grant[];
  reasons: Reason[];
  /** Why it was not granted. */
  message?: string;
  warnings: string[];
  blockers: Lease[];
}

/** The pool and the ports for a Service that is portlease's to serve. */
export function decide(service: Service, state: ClusterState, leases: LeaseView, now: number): Decision {
  const { config } = state;
  const retired = leases.pools().filter((name) => !poolNamed(config, name));
  const context: AllocationContext = { now, retired, nodePorts: state.nodePorts, denied: state.denied };
  const current = currentPool(service, state, leases);
  const nothing = { grants: [], reasons: [], warnings: [], blockers: [] };

  const refuse = (message: string, asked?: Pool, blockers: Lease[] = []): Decision => {
    const pool = poolNamed(config, current);
    if (!pool) return { ...nothing, kind: current ? 'stranded' : 'refused', pool: asked, message, blockers };
    const claim = claimOf(service, pool, state);
    const grants = new Availability(claim, pool, leases, context).kept();
    const reasons = reasonsFor(grants, claim, pool, leases, context);
    return { ...nothing, kind: 'refused', pool, grants, reasons, message, blockers };
  };

  try {
    const wanted = selectPool(service, current, state, leases);
    if (wanted === undefined) {
      return {
        ...nothing,
        kind: 'homeless',
        message: 'no pool admits this Service: see the selectors in portlease-config',
      };
    }
    const pool = poolNamed(config, wanted);
    if (!pool) {
      const message = `pool ${quote(wanted)} left the config, so its ports stay as they are: restore it, or set ${POOL}`;
      return { ...nothing, kind: 'stranded', message };
    }
    const claim = claimOf(service, pool, state, pinsOf(service));
    const choice = choosePorts(claim, pool, leases, context);
    if (choice.kind === 'refused') return refuse(choice.message, pool, choice.blockers);
    const reasons = reasonsFor(choice.grants, claim, pool, leases, context);
    return { ...choice, pool, reasons, warnings: addressWarnings(service, pool, state) };
  } catch (error) {
    if (error instanceof InputError) return refuse(error.message);
    throw error;
  }
}

function pinsOf(service: Service): Map<string, number> {
  const ports = portsOf(service);
  if (ports.length > MAX_PORTS) {
    throw new InputError(`a Service may have ${MAX_PORTS} ports, and this one has ${ports.length}: split it`);
  }
  return parsePins(annotationOf(service, PIN) ?? '', ports);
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
    shown: poolInStatus(service, state) === pool.name ? statusGrants(service) : [],
    annotated: assignedTo(service),
    reservedAs: generateName && uid ? `${namespace}/${generateName}*` : undefined,
  };
}

function addressWarnings(service: Service, pool: Pool, state: ClusterState): string[] {
  const address = service.spec.loadBalancerIP;
  if (!address || poolByAddress(service, pool.name, state) === pool) return [];
  return [`spec.loadBalancerIP ${quote(address)} is ignored: this Service is in pool ${pool.name}, which lacks it`];
}
