import { needsAgent } from '../allocator/addresses.js';
import type { ClusterState } from '../allocator/cluster-state.js';
import type { Change, LeaseState, LeaseView } from '../allocator/lease.js';
import { leaseIn } from '../allocator/lease.js';
import { byAdoptionOrder } from '../allocator/ownership.js';
import { portName } from '../allocator/ports.js';
import type { Cluster } from '../cluster.js';
import type { Orphan } from '../dataplanes/data-plane.js';
import { listLoadBalancers } from '../kube/list-services.js';
import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { ingressOf, isCompanion, keyOf } from '../kube/service.js';
import type { Snapshot } from '../ledger/snapshot.js';
import type { Problem } from '../messages/problems.js';
import type { Observed } from './observe.js';
import type { Plan } from './plan.js';
import { plan, problemsOf } from './plan.js';
import { statusPatch } from './status.js';

/** How one Service, or what a deleted one left behind, differs from its plan. */
export interface Drift {
  key: ServiceKey;
  service?: Service;
  plan: Plan;
  /** What a reconcile would do. */
  actions: string[];
  /** Why it is not served, where a reconcile would not help. */
  problems: Problem[];
}

export interface DriftReport {
  state: ClusterState;
  leases: Snapshot;
  /** All LoadBalancer Services but companions. */
  services: Service[];
  /** Only Services with an action or a problem, in the order in which to reconcile them. */
  drifts: Drift[];
  orphans: Orphan[];
}

/** Plans every Service, from a few lists and with no write. */
export async function findDrift(cluster: Cluster): Promise<DriftReport> {
  cluster.forgetState();
  const state = await cluster.state({ readOnly: true });
  const listed = await listLoadBalancers(cluster.api);
  const inventories = await Promise.all(
    cluster.dataPlanes.map(async (plane) => [plane.name, await plane.list(listed)] as const),
  );
  const leases = await cluster.ledger.read();

  const services = listed.filter((service) => !isCompanion(service)).sort(byAdoptionOrder);
  const live = new Map(services.map((service) => [keyOf(service), service]));
  const mentioned = [
    ...leases
      .all()
      .flatMap((lease) => (lease.state === 'reserved' || lease.state === 'remembered' ? [] : lease.holder)),
    ...inventories.flatMap(([, inventory]) => inventory.keys),
  ];
  // Deleted Services come first, since others may be waiting for their ports.
  const keys = [...new Set(mentioned.filter((key) => !live.has(key))), ...live.keys()];

  const drifts: Drift[] = [];
  for (const key of keys) {
    const forwarders = new Map(inventories.map(([name, inventory]) => [name, inventory.forwarder(key)]));
    const drift = driftOf({ key, service: live.get(key), state, forwarders }, leases, cluster.clock.now());
    if (drift.actions.length > 0 || drift.problems.length > 0) drifts.push(drift);
  }
  return { state, leases, services, drifts, orphans: inventories.flatMap(([, inventory]) => inventory.orphans(keys)) };
}

export function driftOf(observed: Observed, leases: LeaseView, now: number): Drift {
  const { key, service } = observed;
  const desired = plan(observed, leases, now);
  const { forward, decision, managedHere } = desired;
  const forwarding = forward?.forwarder.inspect(forward.spec);

  const actions = desired.changes.map(describeChange);
  if (desired.withdraw.length > 0) actions.push('withdraw forwarding');
  if (forward && !forwarding) actions.push('set up forwarding');
  else if (managedHere && service && statusPatch(service, desired, forwarding)) actions.push('write status');
  if (actions.length === 0 && desired.releasing.length > 0) actions.push('finish a release');

  const problems = problemsOf(desired, forwarding);
  if (!managedHere && service && decision?.pool && !decision.refusal && ingressOf(service).length === 0) {
    if (needsAgent(decision.pool)) problems.push({ code: 'no-agent', pool: decision.pool.name });
  }
  return { key, service, plan: desired, actions, problems };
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
