import type { Lease } from '../allocator/lease.js';
import { heldUntil, isCurrent, isVerifiable, lapsed, verifiableFrom, versionOf } from '../allocator/lease.js';
import { hasWishes } from '../announce/wishes.js';
import type { Cluster } from '../cluster.js';
import { mapLimited } from '../concurrency.js';
import { messageOf } from '../errors.js';
import { ApiError, ignoring, isConflict, isRefusal } from '../kube/api-error.js';
import type { ServiceKey } from '../kube/service.js';
import type { Problem } from '../messages/problems.js';
import { announce } from './announce.js';
import { recordMoves, recordProblem, recordProblems } from './events.js';
import { applyForwarding, configChanged, portsToReplace } from './forwarding.js';
import { freeReleased, settleLeases, stillMapped } from './leases.js';
import type { Observed } from './observe.js';
import { followsEndpoints, observe } from './observe.js';
import type { Plan } from './plan.js';
import { problemsOf } from './plan.js';
import type { Done, Memory, Retry, ServiceState } from './result.js';
import { retry } from './result.js';
import { writeStatus } from './status.js';

export interface ReconcileOptions {
  /** Why it runs, for the debug log. */
  cause: string;
  /** Set by a caller that is called again at each change, so that the first attempt may go by the watches' caches. */
  fromCache?: boolean;
  /** Also look for helpers of data planes that no pool uses. */
  everyDataPlane?: boolean;
  /** Set by a caller that knows that it has no ConfigMap, DNSEndpoint or request to the router. It saves three reads. */
  hasNoOutputs?: boolean;
  /** Set when this reconcile frees a port for another. It must not then free ports for itself, which could loop. */
  nested?: boolean;
  /** Called once its leases are stored. */
  onLeased?(): void;
}

const MAX_ATTEMPTS = 40;

/** Reconciles one Service's leases, forwarding and status, whether it is new, changed or deleted. */
export function reconcile(cluster: Cluster, key: ServiceKey, options: ReconcileOptions): Promise<Done> {
  const run = (): Promise<Done> => reconcileUntilDone(cluster, key, options);
  if (options.nested) return run();
  // Two at once are safe, but the event of one's write would start the other on the same work. In an agent they would
  // also undo each other's choice, since each learns for itself which ports the host refuses.
  return cluster.queue.track(key, run, cluster.agent !== undefined || options.fromCache === true);
}

async function reconcileUntilDone(cluster: Cluster, key: ServiceKey, options: ReconcileOptions): Promise<Done> {
  const fromCache = options.fromCache && cluster.serviceCache.isLive && cluster.ledger.cache.isCurrent;
  let memory: Memory = { reading: fromCache ? 'cache' : 'fresh', marks: new Set(), hostRefused: new Map() };
  cluster.log.debug({ service: key, reason: options.cause }, 'reconciling');
  for (let attempts = 0; ; ) {
    const result = await reconcileOnce(cluster, key, memory, options).catch((error: unknown) =>
      onFailure(cluster, key, error),
    );
    if (result.kind === 'done') return result;
    // An attempt that learns of another refused port is progress, and the pool's range bounds how many there are.
    attempts = result.remember?.hostRefused ? 0 : attempts + 1;
    if (attempts === MAX_ATTEMPTS)
      throw new ApiError(503, `${key} was not reconciled in ${attempts} attempts: ${result.reason}`);
    cluster.log.debug({ service: key, reason: result.reason }, 'reconciling again');
    memory = { ...memory, ...result.remember };
    memory.reading = memory.marks.size > 0 || memory.closes ? 'after-mark' : 'fresh';
  }
}

/** Frees those of these leases that their holders no longer use. */
export async function releaseStale(cluster: Cluster, stale: Lease[]): Promise<void> {
  // A reservation forwards nothing, so it has nothing to withdraw first.
  const reservations = stale.filter(({ state }) => state === 'reserved');
  if (reservations.length > 0) {
    await cluster.ledger.transact((leases) => ({
      changes: reservations.filter((lease) => isCurrent(lease, leases)).map(lapsed),
      result: undefined,
    }));
  }
  const holders = [...new Set(stale.filter(({ state }) => state !== 'reserved').map((lease) => lease.holder))];
  const options = { cause: 'another Service asked for its port', nested: true };
  // A holder that can't be released keeps its port. That must not fail the Service that asked for it.
  await mapLimited(holders, (holder) => reconcile(cluster, holder, options).catch(ignoring(400, 403, 422)));
}

/** The order of these five steps makes it safe to stall or die at any line. docs/architecture.md has the argument. */
async function reconcileOnce(
  cluster: Cluster,
  key: ServiceKey,
  memory: Memory,
  options: ReconcileOptions,
): Promise<Done | Retry> {
  // 1. Read the Service and its helpers.
  const { reading } = memory;
  const observed = await observe(cluster, key, { ...options, reading });
  if (observed.terminating) return { kind: 'done', state: 'unserved', freed: false };

  // 2. Bind the leases that it should have, and mark the rest as releasing.
  const onStale = options.nested ? undefined : (leases: Lease[]) => releaseStale(cluster, leases);
  const desired = await settleLeases(cluster, observed, reading, memory.hostRefused, onStale);
  if (desired.reservedOnly) return retry('its new ports span ledger blocks, so they were only reserved');
  options.onLeased?.();
  if (!desired.managedHere) return leaveToAgent(desired);
  const marks = new Set(desired.releasing.map(versionOf));
  if ([...marks].some((mark) => !memory.marks.has(mark)))
    return retry('the Service must be read after the mark', { marks });
  if (closesWhileFrozen(desired) && !memory.closes) {
    cluster.config.forget();
    return retry('what it closes could not be opened again, so the config and the Service must be current', {
      closes: true,
    });
  }
  if (await configChanged(cluster, observed)) return retry('the config changed');
  if (desired.inLine) {
    await cluster.usedPorts.saveWaiter(key, desired.inLine.waiter);
    if (desired.inLine.waiter) return retry('its place in line may change its plan');
  }

  // 3. Forward its ports, and no others.
  const forwarding = await applyForwarding(cluster, observed, desired);
  if (forwarding.kind === 'retry') return forwarding;
  const hostRefused = portsToReplace(desired, forwarding.status, memory.hostRefused);
  if (hostRefused) cluster.hostRefusals.note(hostRefused);
  if (hostRefused) return retry('the host refused a new port', { hostRefused });

  // 4. Write its status. That write is conditional, so it also proves that the steps above acted on the current Service.
  const { patch, backoff } = await writeStatus(cluster, observed, desired, forwarding.status);
  // At once, since an attempt that starts over would find them shown already.
  if (patch?.status?.loadBalancer.ingress) await recordMoves(cluster, observed, desired);
  // For a deleted Service, step 5 proves it: one that is created again changes the marks.
  const unproven = !patch && (desired.wroteLeases || forwarding.wrote) && (observed.service || marks.size === 0);
  if (unproven && (await serviceChanged(cluster, observed))) return retry('the Service changed');

  // The app, DNS and the router are told what the status now shows.
  const announced = await announce(cluster, observed, desired, forwarding.status);

  if ('kind' in announced) return announced;

  // 5. Free the marked leases, except those that a router may still forward.
  const mapped = await stillMapped(cluster, desired.releasing);
  const freeable = desired.releasing.filter((lease) => !mapped.has(lease));
  if (!(await freeReleased(cluster, freeable))) return retry('a marked lease changed');
  if (desired.ownership === 'foreign' && freeable.length > 0)
    return retry("its ports must be recorded as another load balancer's");

  const problems = [...problemsOf(desired, forwarding.status), ...(backoff ? [backoff.problem] : [])];
  await recordProblems(cluster, observed, desired, [...problems, ...announced.problems]);
  const timers = [
    backoff?.ms,
    ...untilObstaclesYield(desired, cluster.now()),
    announced.waitMs,
    ...[...mapped.values()].map((until) => until - cluster.now()),
  ].filter((ms) => ms !== undefined);
  const freed =
    memory.marks.size > mapped.size ||
    desired.inLine !== undefined ||
    desired.changes.some((change) => 'drop' in change);
  return {
    kind: 'done',
    state: stateOf(desired, problems),
    freed,
    prefersOthers: Boolean(desired.decision?.unmet?.length),
    followsEndpoints: followsEndpoints(observed),
    announces: observed.service && hasWishes(observed.service),
    requeueAfterMs: timers.length > 0 ? Math.min(...timers) : undefined,
  };
}

function closesWhileFrozen({ frozenIngress, withdraw, forward }: Plan): boolean {
  if (!frozenIngress) return false;
  return withdraw.length > 0 || (forward !== undefined && !forward.forwarder.inspect(forward.spec));
}

async function onFailure(cluster: Cluster, key: ServiceKey, error: unknown): Promise<Retry> {
  if (isConflict(error)) return retry(`a write lost a race: ${messageOf(error)}`);
  const service = isRefusal(error) && (await cluster.service(key).catch(() => undefined));
  if (service) await recordProblem(cluster, service, { code: 'write-refused', reason: messageOf(error) });
  throw error;
}

async function leaveToAgent({ withdraw }: Plan): Promise<Done> {
  for (const forwarder of withdraw) await forwarder.withdraw();
  return { kind: 'done', state: 'delegated', freed: false };
}

async function serviceChanged(cluster: Cluster, { key, service }: Observed): Promise<boolean> {
  return (await cluster.service(key))?.metadata.resourceVersion !== service?.metadata.resourceVersion;
}

function stateOf({ decision, frozenIngress }: Plan, problems: Problem[]): ServiceState {
  if (!decision) return 'unserved';
  if (frozenIngress?.length) return 'served';
  if (decision.refusal) return 'refused';
  return problems.length > 0 ? 'faulty' : 'served';
}

/** No event announces that a hold has ended or that a reservation may give way, so a Service that waits sets a timer. */
function untilObstaclesYield({ decision }: Plan, now: number): number[] {
  const { refusal, unmet = [] } = decision ?? {};
  if (refusal?.code === 'namespace-limit' && refusal.until) return [refusal.until - now];
  return [...(refusal && 'conflict' in refusal ? [refusal] : []), ...unmet].flatMap(({ conflict: { obstacle } }) => {
    if (obstacle.code === 'held-for') return obstacle.until - now;
    if (obstacle.code !== 'held' || obstacle.lease.state !== 'reserved') return [];
    return (isVerifiable(obstacle.lease, now) ? heldUntil(obstacle.lease) : verifiableFrom(obstacle.lease)) - now;
  });
}
