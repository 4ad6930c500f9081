import { PIN, POOL, parsePins } from '../leasing/annotations.js';
import { Availability } from '../leasing/availability.js';
import { choosePorts } from '../leasing/choose.js';
import { type Circumstances, type Claim, MAX_PORTS } from '../leasing/claim.js';
import { InputError, quote } from '../leasing/input-error.js';
import type { Lease, LeaseView } from '../leasing/lease.js';
import { type Pool, poolNamed } from '../leasing/pool.js';
import { type Grant, portName } from '../leasing/ports.js';
import { type Reason, reasonsFor } from '../leasing/reasons.js';
import type { Facts } from './facts.js';
import { currentPool, poolByAddress, poolShownBy, wantedPool } from './select-pool.js';
import { annotationOf, assignedTo, holderOf, portsOf, type Service } from './service.js';
import { shownGrants } from './standing.js';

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
export function decide(service: Service, facts: Facts, leases: LeaseView, now: number): Decision {
  const { config } = facts;
  const retired = leases.pools().filter((name) => !poolNamed(config, name));
  const circumstances: Circumstances = { now, retired, nodePorts: facts.nodePorts, denied: facts.denied };
  const current = currentPool(service, facts, leases);
  const nothing = { grants: [], reasons: [], warnings: [], blockers: [] };

  const refuse = (message: string, asked?: Pool, blockers: Lease[] = []): Decision => {
    const pool = poolNamed(config, current);
    if (!pool) return { ...nothing, kind: current ? 'stranded' : 'refused', pool: asked, message, blockers };
    const claim = claimOf(service, pool, facts);
    const grants = new Availability(claim, pool, leases, circumstances).kept();
    const reasons = reasonsFor(grants, claim, pool, leases, circumstances);
    return { ...nothing, kind: 'refused', pool, grants, reasons, message, blockers };
  };

  try {
    const wanted = wantedPool(service, current, facts, leases);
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
    const claim = claimOf(service, pool, facts, pinsOf(service));
    const choice = choosePorts(claim, pool, leases, circumstances);
    if (choice.kind === 'refused') return refuse(choice.message, pool, choice.blockers);
    const reasons = reasonsFor(choice.grants, claim, pool, leases, circumstances);
    return { ...choice, pool, reasons, warnings: addressWarnings(service, pool, facts) };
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

export function claimOf(service: Service, pool: Pool, facts: Facts, pins?: Map<string, number>): Claim {
  const { namespace, generateName, uid } = service.metadata;
  return {
    holder: holderOf(service),
    wants: portsOf(service).map(({ port, protocol }) => ({
      port,
      protocol,
      pin: pins?.get(portName({ port, protocol })),
    })),
    shown: poolShownBy(service, facts) === pool.name ? shownGrants(service) : [],
    wishes: assignedTo(service),
    reservedAs: generateName && uid ? `${namespace}/${generateName}*` : undefined,
  };
}

function addressWarnings(service: Service, pool: Pool, facts: Facts): string[] {
  const address = service.spec.loadBalancerIP;
  if (!address || poolByAddress(service, pool.name, facts) === pool) return [];
  return [`spec.loadBalancerIP ${quote(address)} is ignored: this Service is in pool ${pool.name}, which lacks it`];
}
