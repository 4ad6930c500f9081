import { isForwarded } from '../allocator/ownership.js';
import type { ConfigSource } from '../config/source.js';
import type { ForwardingStatus } from '../dataplanes/data-plane.js';
import type { EventRecorder } from '../events/recorder.js';
import { ApiError, ignoring, isConflict, isRefusal } from '../kube/api-error.js';
import type { ServiceKey } from '../kube/service.js';
import type { Ledger } from '../ledger/ledger.js';
import type { Lease } from '../model/lease.js';
import { extraHolder, isCurrent, lapsed, serviceOfHolder, versionOf } from '../model/lease.js';
import type { Problem } from '../model/problem.js';
import type { NameStore } from '../records/dns-names.js';
import { mapLimited } from '../util/concurrency.js';
import { messageOf } from '../util/errors.js';
import type { Log } from '../util/log.js';
import { StatusContention } from './contention.js';
import { applyForwarding, configChanged, portsToReplace } from './forwarding.js';
import type { Settled } from './leases.js';
import { finishRelease, settleLeases } from './leases.js';
import type { Observed, ObserveSources } from './observe.js';
import { observe } from './observe.js';
import { doneWith } from './outcome.js';
import { problemsOf } from './plan.js';
import type { ActivePlan, AwaitNodesPlan, CloseOnlyPlan, HandledByAgentPlan, Plan } from './plan-types.js';
import { caveatsIn, isActive, releasingIn } from './plan-types.js';
import type { Done, Memory, Retry, ServiceState } from './result.js';
import { retry } from './result.js';
import { statusCut, writeStatus } from './status.js';
import { reclaimNames, routeNewService, writeOutputs } from './write-outputs.js';

export interface ReconcileOptions {
  /** Why it runs, for the debug log. */
  cause: string;
  /** Set by a caller that is called again at each change, so that the first attempt may go by the watches' caches. */
  fromCache?: boolean;
  /** Also look for helpers of data planes that no pool uses. */
  everyDataPlane?: boolean;
  /** Set by a caller that knows that the Service has no outputs. It saves a read for each kind. */
  hasNoOutputs?: boolean;
  /** Set by a caller that has seen the helper of an extra way in. */
  hasExtra?: boolean;
  /** Set when this reconcile frees a port for another. It must not then free ports for itself, which could loop. */
  nested?: boolean;
  /** Called once its leases are stored. */
  onLeased?(): void;
}

interface Clients extends ObserveSources {
  log: Log;
  config: ConfigSource;
  ledger: Ledger;
  names: NameStore;
  events: EventRecorder;
}

/** What came of step 4. With `problems` the Service is not served in full. With `caveats` it is. */
interface Shown {
  kind: 'shown';
  problems: Problem[];
  caveats: Problem[];
  /** Reasons to come back, in ms. */
  timers: (number | undefined)[];
}

const MAX_ATTEMPTS = 40;

/** Brings one Service's leases, forwarding and status in line with its spec, whether it is new, changed or deleted. */
export class Reconciler {
  private readonly contention: StatusContention;

  constructor(
    private readonly clients: Clients,
    private readonly onResult: (result: ServiceState | 'error') => void,
  ) {
    this.contention = new StatusContention(clients.api.clock);
  }

  async reconcile(key: ServiceKey, options: ReconcileOptions): Promise<Done> {
    let done: Done | undefined;
    try {
      done = await this.attemptUntilDone(key, options);
      return done;
    } finally {
      this.onResult(done?.state ?? 'error');
    }
  }

  private async attemptUntilDone(key: ServiceKey, options: ReconcileOptions): Promise<Done> {
    const { log, services, ledger } = this.clients;
    const fromCache = options.fromCache && services.cache.isLive && ledger.cache.isCurrent;
    let memory: Memory = { reading: fromCache ? 'cache' : 'fresh', marks: new Set(), hostRefused: new Map() };
    log.debug({ service: key, reason: options.cause }, 'reconciling');
    for (let attempts = 0; ; ) {
      const result = await this.attempt(key, memory, options).catch((error: unknown) => this.onFailure(key, error));
      if (result.kind === 'done') return result;
      // An attempt that learns of another refused port is progress, and the pool's range bounds how many there are.
      attempts = result.remember?.hostRefused ? 0 : attempts + 1;
      if (attempts === MAX_ATTEMPTS)
        throw new ApiError(503, `${key} was not reconciled in ${attempts} attempts: ${result.reason}`);
      log.debug({ service: key, reason: result.reason }, 'reconciling again');
      memory = { ...memory, ...result.remember };
      memory.reading = memory.marks.size > 0 || memory.closes ? 'in-order' : 'fresh';
    }
  }

  /** Frees those of these leases that their holders no longer use. */
  readonly releaseStale = async (stale: Lease[]): Promise<void> => {
    // A reservation forwards nothing, so it has nothing to withdraw first.
    const reservations = stale.filter(({ state }) => state === 'reserved');
    if (reservations.length > 0) {
      await this.clients.ledger.transact((leases) => ({
        changes: reservations.filter((lease) => isCurrent(lease, leases)).map(lapsed),
        result: undefined,
      }));
    }
    await this.reconcileHolders(
      stale.filter(({ state }) => state !== 'reserved').map(({ holder }) => serviceOfHolder(holder)),
    );
  };

  private readonly reconcileHolders = async (holders: ServiceKey[]): Promise<void> => {
    const options = { cause: 'another Service asked for its port', nested: true };
    // A holder that can't be released keeps its port. That must not fail the Service that asked for it.
    await mapLimited([...new Set(holders)], (holder) => this.reconcile(holder, options).catch(ignoring(400, 403, 422)));
  };

  /** The order of these five steps makes it safe to stall or die at any line. docs/internals/architecture.md has the argument. */
  private async attempt(key: ServiceKey, memory: Memory, options: ReconcileOptions): Promise<Done | Retry> {
    const { clients } = this;

    // 1. Read the Service and its helpers.
    let observed = await this.read(key, memory, options);
    if (observed.terminating) return { kind: 'done', state: 'unserved', freed: false };

    await clients.config.dormant.prune(key, observed.service);
    if (await reclaimNames(clients, observed)) return retry('the record had given one of its names to another Service');

    // 2. Bind the leases that it should have, and mark the rest as releasing.
    const forOthers = options.nested ? {} : { releaseStale: this.releaseStale, recordPorts: this.reconcileHolders };
    const settled = await settleLeases(clients, observed, memory, forOthers);
    const { plan } = settled;
    if (plan.kind === 'reserve') return retry('its new ports span ledger blocks, so they were only reserved');
    options.onLeased?.();
    if (!isActive(plan)) return this.standBy(observed, plan);
    const outdated = (await this.checkReads(observed, plan, memory)) ?? (await this.saveWaiting(key, plan));
    if (outdated) return outdated;

    // 3. Forward its ports, and no others.
    const forwarding = await applyForwarding(clients, observed, plan);
    if (forwarding.kind === 'retry') return forwarding;
    const replacing = this.replaceRefusedPorts(settled, forwarding.status, memory);
    if (replacing) return replacing;
    const extra = await this.forwardExtra(observed, plan);
    if (extra.kind === 'retry') return extra;

    // 4. Write its status, and then its outputs.
    observed = await routeNewService(clients, observed, extra.plan, forwarding.status);
    const wrote = [settled.wroteLeases, forwarding.wrote, extra.wrote].includes(true);
    const shown = await this.show(observed, extra.plan, forwarding.status, wrote);
    if (shown.kind === 'retry') return shown;

    // 5. Free the marked leases.
    const released = await finishRelease(clients, releasingIn(plan));
    if (released.kind === 'retry') return released;
    return this.finish(observed, plan, shown, released.forwardedUntil, memory);
  }

  private read(key: ServiceKey, { reading }: Memory, options: ReconcileOptions): Promise<Observed> {
    const leases = this.clients.ledger.cached.of(extraHolder(key));
    const hasExtra = options.hasExtra || leases.some(isForwarded);
    return observe(this.clients, key, { ...options, reading, hasExtra });
  }

  /** Returns the plan with what has come of its extra way in. */
  private async forwardExtra(
    observed: Observed,
    plan: ActivePlan,
  ): Promise<{ kind: 'forwarded'; plan: ActivePlan; wrote: boolean } | Retry> {
    const { extra } = plan;
    if (!extra) return { kind: 'forwarded', plan, wrote: false };
    if (extra.changes.length > 0 || !observed.extra) return retry('its extra leases must be read beside the others');
    // An old version of the Service may let in someone whom the helper already keeps out.
    if (extra.forward && !extra.status && (await this.hasChanged(observed))) return retry('the Service changed');
    const applied = await applyForwarding(this.clients, observed, extra);
    if (applied.kind === 'retry') return applied;
    return { kind: 'forwarded', plan: { ...plan, extra: { ...extra, status: applied.status } }, wrote: applied.wrote };
  }

  /**
   * The write of the status is conditional, so it also proves that the earlier steps acted on the current Service. If
   * they wrote something and the status needs no write, a read proves it. For a deleted Service step 5 does, since a
   * new Service of that name changes the marks.
   */
  private async show(
    observed: Observed,
    plan: ActivePlan,
    forwarding: ForwardingStatus | undefined,
    wroteEarlier: boolean,
  ): Promise<Shown | Retry> {
    const { clients, contention } = this;
    const { patch, problem, backoffMs } = await writeStatus({ ...clients, contention }, observed, plan, forwarding);
    const needsProof = !patch && wroteEarlier && (observed.service || releasingIn(plan).length === 0);
    if (needsProof && (await this.hasChanged(observed))) return retry('the Service changed');
    const written = await writeOutputs(clients, observed, plan, forwarding);
    if (written.kind === 'retry') return written;
    return {
      kind: 'shown',
      problems: [...problemsOf(plan, forwarding), ...(problem ? [problem] : [])],
      caveats: [...written.problems, ...statusCut(observed, plan, forwarding, clients.api.serverTime())],
      timers: [backoffMs, written.waitMs],
    };
  }

  private async finish(
    observed: Observed,
    plan: ActivePlan,
    { problems, caveats, timers }: Shown,
    forwardedUntil: number[],
    memory: Memory,
  ): Promise<Done | Retry> {
    const { api } = this.clients;
    if (plan.kind === 'not-ours' && plan.ownership === 'foreign' && plan.releasing.length > forwardedUntil.length)
      return retry("its ports must be recorded as another load balancer's");
    await this.report(observed, plan, [...problems, ...caveats]);
    if (plan.kind === 'serve') await plan.followUp?.run(api);
    return doneWith(observed, plan, { problems, marked: memory.marks.size, forwardedUntil, timers }, api.serverTime());
  }

  /** For a plan that leaves forwarding and status alone. */
  private async standBy(observed: Observed, plan: HandledByAgentPlan | AwaitNodesPlan): Promise<Done> {
    if (plan.kind === 'await-nodes') await this.report(observed, plan, problemsOf(plan));
    else for (const forwarder of plan.withdraw) await forwarder.withdraw();
    return { kind: 'done', state: plan.kind === 'handled-by-agent' ? 'delegated' : 'faulty', freed: false };
  }

  /** Starts over if what was read is too old to act on. */
  private async checkReads(observed: Observed, plan: ActivePlan, memory: Memory): Promise<Retry | undefined> {
    const { config } = this.clients;
    const ending = plan.kind === 'close-only' ? [] : plan.ending;
    const marks = new Set([...releasingIn(plan), ...ending].map(versionOf));
    if ([...marks].some((mark) => !memory.marks.has(mark)))
      return retry('the Service must be read after the mark', { marks });
    if (plan.kind === 'close-only' && closesSomething(plan) && !memory.closes) {
      config.invalidate();
      return retry('what it closes could not be opened again, so the config and the Service must be current', {
        closes: true,
      });
    }
    return (await configChanged(config, observed)) ? retry('the config changed') : undefined;
  }

  private async saveWaiting(key: ServiceKey, plan: ActivePlan): Promise<Retry | undefined> {
    if (plan.kind === 'close-only' || !plan.waiting) return undefined;
    await this.clients.records.saveWaiter(key, plan.waiting === 'remove' ? undefined : plan.waiting);
    return plan.waiting === 'remove' ? undefined : retry('its place among the waiting Services may change its plan');
  }

  private replaceRefusedPorts(
    { plan, keepsRefusedPorts }: Settled,
    status: ForwardingStatus | undefined,
    memory: Memory,
  ): Retry | undefined {
    const hostRefused = plan.kind === 'serve' && !keepsRefusedPorts && portsToReplace(plan, status, memory.hostRefused);
    if (!hostRefused) return undefined;
    for (const [port, refusal] of hostRefused) this.clients.state.hostRefusals.set(port, refusal);
    return retry('the host refused a new port', { hostRefused });
  }

  private async hasChanged({ key, service }: Observed): Promise<boolean> {
    return (await this.clients.services.get(key))?.metadata.resourceVersion !== service?.metadata.resourceVersion;
  }

  /** Records an Event for each problem and caveat. */
  private async report({ service }: Observed, plan: Plan, problems: Problem[]): Promise<void> {
    if (service)
      await Promise.all([...problems, ...caveatsIn(plan)].map((each) => this.clients.events.problem(service, each)));
  }

  private async onFailure(key: ServiceKey, error: unknown): Promise<Retry> {
    if (isConflict(error)) return retry(`a write lost a race: ${messageOf(error)}`);
    const service = isRefusal(error) && (await this.clients.services.get(key).catch(() => undefined));
    if (service) await this.clients.events.problem(service, { code: 'write-refused', reason: messageOf(error) });
    throw error;
  }
}

function closesSomething({ withdraw, forward }: CloseOnlyPlan): boolean {
  return withdraw.length > 0 || (forward !== undefined && !forward.forwarder.inspect(forward.spec));
}
