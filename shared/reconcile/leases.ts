import type { Change, Lease, LeaseView } from '../allocator/lease.js';
import { isCurrent, leaseIn, stamped, versionOf } from '../allocator/lease.js';
import { portName } from '../allocator/ports.js';
import type { HostRefusal } from '../allocator/refusal.js';
import { mappedUntil } from '../announce/mapping.js';
import type { Cluster } from '../cluster.js';
import type { AllocateOptions } from '../ledger/allocate.js';
import { allocate } from '../ledger/allocate.js';
import type { Transaction } from '../ledger/ledger.js';
import { describePlacement } from '../messages/ports.js';
import { driftOf, isBlockedByReservation } from './drift.js';
import type { Observed, Reading } from './observe.js';
import type { Plan } from './plan.js';
import { plan } from './plan.js';

export interface SettledPlan extends Plan {
  /** Whether the ledger may have been written. A write whose reply was lost leaves `changes` empty on the next try. */
  wroteLeases: boolean;
  /** The host refused some of its ports, but there are no others for it. */
  keepsRefusedPorts: boolean;
}

/** Plans the Service, and stores the plan's changes to its leases, in one ledger transaction. */
export async function settleLeases(
  cluster: Cluster,
  observed: Observed,
  reading: Reading,
  hostRefused: Map<string, HostRefusal>,
  releaseStale: AllocateOptions['releaseStale'],
): Promise<SettledPlan> {
  const cached = planFromCache(cluster, observed, reading);
  if (cached) return { ...cached, wroteLeases: false, keepsRefusedPorts: false };

  const written = new Set<string>();
  const mayGuess = reading === 'cache' ? onlyAdvancesOwnLeases : undefined;
  const settled = await allocate(
    cluster,
    observed.state,
    { ledger: cluster.ledger, releaseStale, mayGuess, opensPorts: true },
    (state, leases) => {
      const planWith = (refused?: Map<string, HostRefusal>): Plan =>
        plan({ ...observed, state: { ...state, hostRefused: refused } }, leases, cluster.now());
      const avoiding = planWith(hostRefused);
      const keepsRefusedPorts = hostRefused.size > 0 && avoiding.decision?.refusal !== undefined;
      const chosen = keepsRefusedPorts ? planWith() : avoiding;
      for (const change of chosen.changes) written.add(versionOf(leaseIn(change)));
      return { ...chosen, keepsRefusedPorts };
    },
  );

  for (const [index, lease] of settled.bound.entries()) {
    const placement = settled.decision?.placements[index];
    if (!placement || !written.has(versionOf(lease))) continue;
    const reason = describePlacement(placement.why);
    cluster.log.info({ ...leaseFields(lease), reason }, placement.moved ? 'port moved' : 'port granted');
  }
  return { ...settled, wroteLeases: written.size > 0 };
}

/** The plan by the cached ledger, in the two cases that need no better one. */
function planFromCache(cluster: Cluster, observed: Observed, reading: Reading): Plan | undefined {
  const isGone = reading === 'after-mark' && !observed.service;
  if (reading !== 'cache' && !isGone) return undefined;
  const { plan, actions } = driftOf(observed, cluster.ledger.cached, cluster.now());
  // A deleted Service's helpers must go whatever the ledger says, and the write that frees its leases checks them.
  if (isGone) return plan.changes.length === 0 ? plan : undefined;
  // If there is something to do after all, another event or the sweep brings it up.
  return actions.length === 0 && !isBlockedByReservation(plan) ? plan : undefined;
}

/** Whether each change binds a reservation or marks a bound lease, so that no port is chosen from the cache. */
function onlyAdvancesOwnLeases(changes: Change[], leases: LeaseView): boolean {
  return changes.every((change) => {
    const { pool, port, protocol, holder, state } = leaseIn(change);
    const previous = leases.at(pool, port, protocol);
    return (
      'put' in change &&
      previous?.holder === holder &&
      ['reserved bound', 'bound releasing'].includes(`${previous.state} ${state}`)
    );
  });
}

/** The marked leases that a router may still forward. The records are read after the mark: see `Mapper`. */
export async function stillMapped(cluster: Cluster, releasing: Lease[]): Promise<Map<Lease, number>> {
  const mappings = releasing.length > 0 ? await cluster.usedPorts.freshMappings() : [];
  return new Map(
    releasing.flatMap((lease) => {
      const until = mappedUntil(lease, mappings, cluster.now());
      return until === undefined ? [] : [[lease, until]];
    }),
  );
}

/** Frees the leases that still have the mark under which their forwarding was withdrawn. Returns whether all did. */
export async function freeReleased(cluster: Cluster, releasing: Lease[]): Promise<boolean> {
  const { ledger, log } = cluster;
  if (releasing.length === 0) return true;
  const free: Transaction<Lease[]> = (leases) => {
    const marked = releasing.filter((lease) => isCurrent(lease, leases));
    const changes = marked.map((lease) => ({ put: stamped({ ...lease, state: 'remembered' }, leases, cluster.now()) }));
    return { changes, result: marked };
  };
  // The write checks each mark that the cache shows.
  const freed = await ledger.transact(free, {
    optimistic: (leases) => (releasing.every((lease) => isCurrent(lease, leases)) ? free(leases) : undefined),
  });
  for (const lease of freed) log.info(leaseFields(lease), 'port released');
  return freed.length === releasing.length;
}

function leaseFields({ holder, servicePort, protocol, port, pool }: Lease): object {
  return { service: holder, port: portName({ port: servicePort, protocol }), outsidePort: port, pool };
}
