import type { ServiceSource } from '../cluster/services.js';
import type { Api } from '../kube/api.js';
import type { AllocateOptions } from '../ledger/allocate.js';
import { allocate } from '../ledger/allocate.js';
import type { Ledger } from '../ledger/ledger.js';
import { describePlacement } from '../messages/ports.js';
import type { Lease, LeaseView } from '../model/lease.js';
import { isCurrent, leaseIn, stamped, versionOf } from '../model/lease.js';
import type { HostRefusal } from '../model/obstacle.js';
import { portName } from '../model/ports.js';
import { plannedUrls } from '../outputs/publishing.js';
import type { RecordSource } from '../records/source.js';
import type { Log } from '../util/log.js';
import { driftOf, isBlockedByReservation, WRITE_STATUS } from './drift.js';
import type { Observed, Reading } from './observe.js';
import { plan } from './plan.js';
import type { Plan } from './plan-types.js';
import type { Memory, Retry } from './result.js';
import { retry } from './result.js';

export interface Settled {
  plan: Plan;
  /** Whether the ledger may have been written. A write whose reply was lost leaves `changes` empty on the next try. */
  wroteLeases: boolean;
  /** The host refused some of its ports, but there are no others for it. */
  keepsRefusedPorts: boolean;
}

/** Plans the Service, and stores the plan's changes to its leases, in one ledger transaction. */
export async function settleLeases(
  { api, log, ledger, services }: { api: Api; log: Log; ledger: Ledger; services: ServiceSource },
  observed: Observed,
  { reading, hostRefused, marks }: Memory,
  forOthers: Pick<AllocateOptions, 'releaseStale' | 'recordPorts'>,
): Promise<Settled> {
  const cached = planFromCache(observed, reading, ledger.cached, api.serverTime());
  if (cached) return { plan: cached, wroteLeases: false, keepsRefusedPorts: false };

  const written = new Set<string>();
  let keepsRefusedPorts = false;

  const options = { ledger, ...forOthers, opensPorts: true };
  const settled = await allocate(services, observed.state, options, (state, leases) => {
    const planWith = (now: ReadonlyMap<string, HostRefusal>): Plan =>
      plan(
        { ...observed, state: { ...state, hostRefusals: { ...state.hostRefusals, now } } },
        leases,
        api.serverTime(),
        marks,
      );
    const avoiding = planWith(hostRefused);
    keepsRefusedPorts = hostRefused.size > 0 && avoiding.decision?.refusal !== undefined;
    const chosen = keepsRefusedPorts ? planWith(new Map()) : avoiding;
    for (const change of chosen.changes) written.add(versionOf(leaseIn(change)));
    return chosen;
  });

  for (const [index, lease] of (settled.kind === 'serve' ? settled.bound : []).entries()) {
    const placement = settled.decision?.placements[index];
    if (!placement || !written.has(versionOf(lease))) continue;
    const reason = describePlacement(placement.why);
    log.info({ ...leaseFields(lease), reason }, placement.moved ? 'port moved' : 'port granted');
  }
  return { plan: settled, wroteLeases: written.size > 0, keepsRefusedPorts };
}

/** The plan by the cached ledger, in the cases that need no better one. */
function planFromCache(observed: Observed, reading: Reading, cached: LeaseView, now: number): Plan | undefined {
  const isGone = reading === 'in-order' && !observed.service;
  if (reading !== 'cache' && !isGone) return undefined;
  const { plan, actions } = driftOf(observed, cached, now);
  // A deleted Service's helpers must go whatever the ledger says, and the write that frees its leases checks them.
  if (isGone) return plan.changes.length === 0 ? plan : undefined;
  // A status that keeps its ports can't show a freed one, since a release writes the Service and so fails this write.
  const showsName =
    plan.kind === 'serve' &&
    plannedUrls(plan.publishing).size > 0 &&
    !plan.decision.preconditions.opensPorts &&
    plan.releasing.length === 0;
  // If there is something to do after all, another event or the sweep brings it up.
  return actions.every((action) => showsName && action === WRITE_STATUS) && !isBlockedByReservation(plan)
    ? plan
    : undefined;
}

/**
 * Frees the marked leases, except those that something outside may still forward to. Returns when each of those forwards
 * will have ended. A node records a forward and then reads the lease, and this reads the records after the mark. So
 * either the node sees the mark, or this sees the forward.
 */
export async function finishRelease(
  { api, log, ledger, records }: { api: Api; log: Log; ledger: Ledger; records: RecordSource },
  releasing: Lease[],
): Promise<{ kind: 'released'; forwardedUntil: number[] } | Retry> {
  const reports = releasing.length > 0 ? await records.freshNodeReports() : undefined;
  const until = releasing.map((lease) => reports?.forwardedUntil(lease, api.serverTime()));
  const freeable = releasing.filter((_, index) => until[index] === undefined);
  const freed = freeable.length > 0 ? await freeMarked(ledger, freeable, api.serverTime()) : [];
  for (const lease of freed) log.info(leaseFields(lease), 'port released');
  if (freed.length < freeable.length) return retry('a marked lease changed');
  return { kind: 'released', forwardedUntil: until.filter((time) => time !== undefined) };
}

/** Frees the leases that still have the mark under which their forwarding was withdrawn, and returns them. */
function freeMarked(ledger: Ledger, releasing: Lease[], now: number): Promise<Lease[]> {
  return ledger.transact((leases) => {
    const marked = releasing.filter((lease) => isCurrent(lease, leases));
    const changes = marked.map((lease) => ({ put: stamped({ ...lease, state: 'remembered' }, leases, now) }));
    return { changes, result: marked };
  });
}

function leaseFields({ holder, servicePort, protocol, port, pool }: Lease): object {
  return { service: holder, port: portName({ port: servicePort, protocol }), outsidePort: port, pool };
}
