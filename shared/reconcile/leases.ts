import type { Lease } from '../allocator/lease.js';
import { isCurrent, leaseIn, stamped, versionOf } from '../allocator/lease.js';
import { portName } from '../allocator/ports.js';
import type { HostRefusal } from '../allocator/refusal.js';
import { mappedUntil } from '../announce/mapping.js';
import type { Cluster } from '../cluster.js';
import type { AllocateOptions } from '../ledger/allocate.js';
import { allocate } from '../ledger/allocate.js';
import { describePlacement } from '../messages/ports.js';
import type { Observed } from './observe.js';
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
  hostRefused: Map<string, HostRefusal>,
  releaseStale: AllocateOptions['releaseStale'],
): Promise<SettledPlan> {
  const written = new Set<string>();
  const settled = await allocate(cluster, observed.state, { ledger: cluster.ledger, releaseStale }, (state, leases) => {
    const planWith = (refused?: Map<string, HostRefusal>): Plan =>
      plan({ ...observed, state: { ...state, hostRefused: refused } }, leases, cluster.now());
    const avoiding = planWith(hostRefused);
    const keepsRefusedPorts = hostRefused.size > 0 && avoiding.decision?.refusal !== undefined;
    const chosen = keepsRefusedPorts ? planWith() : avoiding;
    for (const change of chosen.changes) written.add(versionOf(leaseIn(change)));
    return { ...chosen, keepsRefusedPorts };
  });

  for (const [index, lease] of settled.bound.entries()) {
    const placement = settled.decision?.placements[index];
    if (!placement || !written.has(versionOf(lease))) continue;
    const reason = describePlacement(placement.why);
    cluster.log.info({ ...leaseFields(lease), reason }, placement.moved ? 'port moved' : 'port granted');
  }
  return { ...settled, wroteLeases: written.size > 0 };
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
  const freed = await ledger.transact((leases) => {
    const marked = releasing.filter((lease) => isCurrent(lease, leases));
    const changes = marked.map((lease) => ({ put: stamped({ ...lease, state: 'remembered' }, leases, cluster.now()) }));
    return { changes, result: marked };
  });
  for (const lease of freed) log.info(leaseFields(lease), 'port released');
  return freed.length === releasing.length;
}

function leaseFields({ holder, servicePort, protocol, port, pool }: Lease): object {
  return { service: holder, port: portName({ port: servicePort, protocol }), outsidePort: port, pool };
}
