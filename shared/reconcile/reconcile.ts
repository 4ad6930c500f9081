import { groupsOf } from '../allocator/claim.js';
import type { ClusterState } from '../allocator/cluster-state.js';
import type { Decision } from '../allocator/decide.js';
import type { Lease } from '../allocator/lease.js';
import { isCurrent, stamped, versionOf } from '../allocator/lease.js';
import { statusPorts } from '../allocator/ownership.js';
import { outsideName, portName } from '../allocator/ports.js';
import type { Cluster } from '../cluster.js';
import {
  type DataPlane,
  type ForwardingSpec,
  type ForwardingStatus,
  type Helpers,
  isNewHelper,
} from '../dataplanes/data-plane.js';
import { ApiError, isConflict } from '../kube/api-error.js';
import { servicePath } from '../kube/paths.js';
import type { Service } from '../kube/service.js';
import { splitKey } from '../kube/service.js';
import { allocate } from '../ledger/allocate.js';
import type { ServiceEvent } from './events.js';
import { recordEvent } from './events.js';
import { exposureOf } from './forwarding-spec.js';
import type { LeasePlan } from './lease-plan.js';
import { planLeases } from './lease-plan.js';
import { readHelpers } from './observe.js';
import { newMoves, troublesOf, warningsOf } from './report.js';
import { statusPatch } from './status.js';

export interface Outcome {
  /** `refused` waits for a port or a pool; `faulty` has its ports, and waits for forwarding. */
  state: 'served' | 'refused' | 'faulty' | 'unserved' | 'delegated';
  /** Ports became free, so that refused Services are worth another try. */
  freed: boolean;
}

export interface SyncOptions {
  /** This sync clears the way for another, and must not go on to clear the way for itself. */
  nested?: boolean;
  /** Called once its leases are settled. */
  onLeased?(): void;
}

const MAX_PASSES = 40;

/** Makes one Service's leases, forwarding and status true, whether it is new, changed or gone. */
export async function reconcile(cluster: Cluster, holder: string, options: SyncOptions = {}): Promise<Outcome> {
  const sync = new Sync(cluster, holder, options);
  for (let pass = 0; pass < MAX_PASSES; pass++) {
    try {
      const state = await sync.pass();
      if (state) return { state, freed: sync.freed };
    } catch (error) {
      if (!isConflict(error)) throw error;
    }
  }
  throw new ApiError(503, `${holder} kept changing while it was synced`);
}

/** Runs the whole release for each holder of these leases. */
export async function vacate(cluster: Cluster, leases: Lease[]): Promise<void> {
  const holders = [...new Set(leases.map((lease) => lease.holder))];
  await Promise.all(holders.map((holder) => reconcile(cluster, holder, { nested: true })));
}

/**
 * Each pass reads the Service and its helpers, then settles the leases, then writes on the condition that what it
 * read is unchanged. That order is what makes it safe to stall or die at any line: see docs/architecture.md.
 */
class Sync {
  freed = false;
  /** Marks that were in the ledger before this pass read the Service. */
  private marks = new Set<string>();
  private denied = new Map<string, string>();
  private choosesAgain = true;
  private changed = false;

  constructor(
    private readonly cluster: Cluster,
    private readonly holder: string,
    private readonly options: SyncOptions,
  ) {}

  /** Gives nothing when another pass is needed. */
  async pass(): Promise<Outcome['state'] | undefined> {
    const { cluster, holder } = this;
    const [service, helpers, state] = await Promise.all([
      cluster.service(holder),
      readHelpers(cluster, holder),
      cluster.state({ namespace: splitKey(holder).namespace }),
    ]);
    this.changed = false;
    const intent = await this.settleLeases(service, state);
    if (intent.provisional) return undefined;
    this.options.onLeased?.();
    if (!intent.managedHere) return this.standAside(service, intent, helpers);

    const marks = intent.releasing.map(versionOf);
    const readAfterMarks = marks.every((mark) => this.marks.has(mark));
    this.marks = new Set(marks);
    if (!readAfterMarks || !(await this.sameConfig(state))) return undefined;

    const { exposure, problem } = exposureOf(service, intent, state);
    const forwarding = await this.forward(exposure, helpers, intent, state);
    if (forwarding === 'again' || (exposure && this.mustChooseAgain(exposure, forwarding))) return undefined;

    const patch = service && statusPatch(service, intent, forwarding);
    if (service && patch) await cluster.api.patch(`${servicePath(holder)}/status`, service, patch);
    // A patch proves that the Service was still as read. Without one, any other write needs that proof too.
    else if (
      this.changed &&
      (await cluster.service(holder))?.metadata.resourceVersion !== service?.metadata.resourceVersion
    ) {
      return undefined;
    }
    if (!(await this.free(intent.releasing))) return undefined;

    if (!service || !intent.decision) return intent.standing === 'foreign' && marks.length > 0 ? undefined : 'unserved';
    const troubles = troublesOf(intent.decision, forwarding, problem);
    await this.tell(service, intent.decision, troubles, Boolean(patch?.status?.loadBalancer.ingress));
    return intent.decision.kind !== 'granted' ? 'refused' : troubles.length > 0 ? 'faulty' : 'served';
  }

  private settleLeases(service: Service | undefined, given: ClusterState): Promise<LeasePlan> {
    const { cluster, holder } = this;
    const subject = { holder, service, runs: cluster.runs.bind(cluster) };
    const checks = {
      ledger: cluster.ledger,
      vacate: this.options.nested ? undefined : (leases: Lease[]) => vacate(cluster, leases),
    };
    return allocate(cluster, given, checks, (state, leases) => {
      let intent = planLeases(subject, { ...state, denied: this.denied }, leases, Date.now());
      if (this.denied.size > 0 && intent.decision?.kind !== 'granted') {
        // There is no other port for it, so it keeps the lease and waits for the host.
        this.choosesAgain = false;
        intent = planLeases(subject, state, leases, Date.now());
      }
      if (intent.changes.length > 0) {
        this.changed = true;
        this.freed ||= intent.changes.some((change) => 'drop' in change);
      }
      return intent;
    });
  }

  private async standAside(
    service: Service | undefined,
    { decision }: LeasePlan,
    helpers: Helpers,
  ): Promise<Outcome['state']> {
    const { cluster, holder } = this;
    if (service && decision?.kind === 'stranded') {
      await this.tell(service, decision, troublesOf(decision), false);
      return 'delegated';
    }
    for (const plane of Object.values(cluster.agent?.planes ?? {})) {
      if (plane.carries(holder, helpers)) await plane.withdraw(holder, helpers);
    }
    return 'delegated';
  }

  private async forward(
    exposure: ForwardingSpec | undefined,
    helpers: Helpers,
    intent: LeasePlan,
    state: ClusterState,
  ): Promise<ForwardingStatus | 'again' | undefined> {
    const chosen = exposure && this.cluster.planes[exposure.pool.dataPlane];
    for (const plane of otherPlanes(this.cluster, chosen, this.holder, helpers)) {
      this.changed = true;
      await plane.withdraw(this.holder, helpers);
    }
    if (!exposure || !chosen) return undefined;
    const inPlace = chosen.inspect(exposure, helpers);
    if (inPlace) return inPlace;
    this.changed = true;
    const first = await chosen.expose(exposure, helpers);
    if (!isNewHelper(first)) return first;

    // A release that began before the helper was there has not seen it, so the leases must still be as they were.
    const leases = await this.cluster.ledger.read();
    const unchanged = [...intent.bound, ...intent.releasing].every((lease) => isCurrent(lease, leases));
    if (!unchanged || !(await this.sameConfig(state))) return 'again';
    const second = await chosen.expose(exposure, { ...helpers, ...first.made });
    return isNewHelper(second) ? 'again' : second;
  }

  /** After a stall the config may have reserved one of the ports. */
  private async sameConfig({ config }: ClusterState): Promise<boolean> {
    return (await this.cluster.config.get()) === config;
  }

  /** Notes ports that the host denied and no status has shown, with those that move together with them. */
  private mustChooseAgain({ service, grants }: ForwardingSpec, forwarding: ForwardingStatus | undefined): boolean {
    const shown = new Set(statusPorts(service).map(portName));
    const known = this.denied.size;
    for (const group of groupsOf(grants.filter((grant) => !shown.has(outsideName(grant))))) {
      const why = group.map((grant) => forwarding?.denied?.get(outsideName(grant))).find(Boolean);
      if (why && this.choosesAgain) for (const grant of group) this.denied.set(outsideName(grant), why);
    }
    return this.denied.size > known;
  }

  /** Frees what still bears the very mark under which its forwarding was withdrawn. */
  private async free(releasing: Lease[]): Promise<boolean> {
    if (releasing.length === 0) return true;
    this.freed = true;
    return this.cluster.ledger.transact((leases) => {
      const marked = releasing.filter((lease) => isCurrent(lease, leases));
      const changes = marked.map((lease) => ({ put: stamped({ ...lease, state: 'remembered' }, leases, Date.now()) }));
      return { changes, result: marked.length === releasing.length };
    });
  }

  private async tell(
    service: Service,
    decision: Decision,
    troubles: ServiceEvent[],
    newlyShown: boolean,
  ): Promise<void> {
    const warnings = warningsOf(service, decision).map((message): ServiceEvent => ({ reason: 'NotHonoured', message }));
    await Promise.all([
      ...[...troubles, ...warnings].map((notice) => recordEvent(this.cluster, service, notice)),
      ...(newlyShown ? newMoves(service, decision) : []).map((notice) =>
        recordEvent(this.cluster, service, notice, false),
      ),
    ]);
  }
}

/** The data planes, other than the chosen one, that still forward for this Service. */
export function otherPlanes(
  cluster: Cluster,
  chosen: DataPlane | undefined,
  holder: string,
  helpers: Helpers,
): DataPlane[] {
  return Object.values(cluster.planes).filter((plane) => plane !== chosen && plane.carries(holder, helpers));
}
