import { needsAgent } from '../allocator/addresses.js';
import type { Change, LeaseState, LeaseView } from '../allocator/lease.js';
import { leaseIn } from '../allocator/lease.js';
import { portName } from '../allocator/ports.js';
import { mappedUntil, mappingsIn } from '../announce/mapping.js';
import { describeOutputChange, planOutputs } from '../announce/output-plan.js';
import { pacer } from '../clock.js';
import type { Cluster } from '../cluster.js';
import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { ingressOf } from '../kube/service.js';
import { ANNOUNCEMENT_MESSAGES } from '../messages/announcements.js';
import type { Problem } from '../messages/problems.js';
import type { Observed } from './observe.js';
import { followsEndpoints } from './observe.js';
import type { Plan } from './plan.js';
import { plan, problemsOf } from './plan.js';
import { statusPatch } from './status.js';
import type { Survey } from './survey.js';
import { survey } from './survey.js';

/** How one Service, or what a deleted one left behind, differs from its plan. */
export interface Drift {
  key: ServiceKey;
  service?: Service;
  plan: Plan;
  /** What a reconcile would do. */
  actions: string[];
  /** Why it is not served, where a reconcile would not help. */
  problems: Problem[];
  /** Its ports that something else uses too. It is still served on them. */
  overlaps: Problem[];
  /** What its annotations ask and does not get. It is still served. */
  unannounced: Problem[];
}

export interface DriftReport extends Survey {
  /** Only Services with an action, a problem or an overlap, in the order in which to reconcile them. */
  drifts: Drift[];
  /** The Services whose status or helper depends on their endpoints. */
  followers: ServiceKey[];
}

/** Plans every Service, from a few lists. Its only write, which a dry run leaves out, is the record of used ports. */
export async function findDrift(cluster: Cluster, dryRun: boolean): Promise<DriftReport> {
  const listed = await cluster.loadBalancers();
  await cluster.usedPorts.scan(listed, dryRun);
  cluster.forgetState();
  const found = await survey(cluster, listed);

  const drifts: Drift[] = [];
  const followers: ServiceKey[] = [];
  const pace = pacer(cluster.clock);
  for (const key of found.keys) {
    await pace();
    const observed = await found.observed(key);
    if (followsEndpoints(observed)) followers.push(key);
    const drift = driftOf(observed, found.leases, cluster.now());
    if ([drift.actions, drift.problems, drift.overlaps, drift.unannounced].some(({ length }) => length > 0))
      drifts.push(drift);
  }
  return { ...found, drifts, followers };
}

export function driftOf(observed: Observed, leases: LeaseView, now: number): Drift {
  const { key, service } = observed;
  const desired = plan(observed, leases, now);
  const { forward, decision, managedHere } = desired;
  const forwarding = forward?.forwarder.inspect(forward.spec);

  const actions = desired.changes.map(describeChange);
  if (desired.inLine) actions.push(desired.inLine.waiter ? 'record that it waits' : 'record that it no longer waits');
  if (desired.withdraw.length > 0) actions.push('withdraw forwarding');
  if (forward && !forwarding) actions.push('set up forwarding');
  else if (managedHere && service && statusPatch(service, desired, forwarding)) actions.push('write status');
  // What is announced follows from the forwarding, so it can be planned only once that is right.
  const outputs = forward && !forwarding ? undefined : planOutputs(observed, desired, forwarding, now);
  actions.push(...(outputs?.changes ?? []).map(describeOutputChange));
  const heldNames = observed.state.usedPorts.names.of(key);
  if (outputs?.names.some((name) => !heldNames.includes(name))) actions.push('record its DNS names');
  if (outputs?.releasedNames.length) actions.push('release its DNS names');
  const mappings = mappingsIn(observed.state.usedPorts.records);
  if (actions.length === 0 && desired.releasing.some((lease) => !mappedUntil(lease, mappings, now)))
    actions.push('finish a release');

  const problems = problemsOf(desired, forwarding);
  if (!managedHere && service && decision?.pool && !decision.refusal && ingressOf(service).length === 0) {
    if (needsAgent(decision.pool) && !desired.awaitedNodes)
      problems.push({ code: 'no-agent', pool: decision.pool.name });
  }
  const overlaps = (decision?.caveats ?? []).filter(({ code }) => code === 'port-also-used');
  const unannounced = [
    ...(decision?.caveats ?? []).filter(({ code }) => code in ANNOUNCEMENT_MESSAGES),
    ...(outputs?.problems ?? []),
  ];
  return { key, service, plan: desired, actions, problems, overlaps, unannounced };
}

/** Whether a reservation is in its way whose Service may never have been stored. Only a read of that one can tell. */
export function isBlockedByReservation({ decision }: Plan): boolean {
  return decision?.blockers.some(({ state }) => state === 'reserved') ?? false;
}

const VERBS: Record<LeaseState, string> = {
  reserved: 'bind',
  bound: 'bind',
  releasing: 'release',
  foreign: 'note as foreign',
  remembered: 'free',
};

function describeChange(change: Change): string {
  return `${'put' in change ? VERBS[change.put.state] : 'free'} ${portName(leaseIn(change))}`;
}
