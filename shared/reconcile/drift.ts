import { needsAgent } from '../allocator/addresses.js';
import type { ClusterState } from '../allocator/cluster-state.js';
import type { Change, LeaseState, LeaseView } from '../allocator/lease.js';
import { leaseIn } from '../allocator/lease.js';
import { byAdoptionOrder } from '../allocator/ownership.js';
import { portName } from '../allocator/ports.js';
import { nodesWithReadyPods } from '../allocator/shown-addresses.js';
import { mappedUntil, mappingsIn } from '../announce/mapping.js';
import { describeOutputChange, planOutputs } from '../announce/output-plan.js';
import { pacer } from '../clock.js';
import type { Cluster } from '../cluster.js';
import type { Orphan } from '../dataplanes/data-plane.js';
import { ignoring } from '../kube/api-error.js';
import { listSlices } from '../kube/endpoint-slices.js';
import { listLoadBalancers } from '../kube/list-services.js';
import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { ingressOf, isCompanion, isLocal, keyOf } from '../kube/service.js';
import type { Snapshot } from '../ledger/snapshot.js';
import { ANNOUNCEMENT_MESSAGES } from '../messages/announcements.js';
import type { Problem } from '../messages/problems.js';
import type { Observed } from './observe.js';
import { followsEndpoints } from './observe.js';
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
  /** Its ports that something else uses too. It is still served on them. */
  overlaps: Problem[];
  /** What its annotations ask and does not get. It is still served. */
  unannounced: Problem[];
}

export interface DriftReport {
  state: ClusterState;
  leases: Snapshot;
  /** All LoadBalancer Services but companions. */
  services: Service[];
  /** Only Services with an action, a problem or an overlap, in the order in which to reconcile them. */
  drifts: Drift[];
  orphans: Orphan[];
  /** The Services whose status or helper depends on their endpoints. */
  followers: ServiceKey[];
  /** The Services that have a ConfigMap, a DNSEndpoint or a request to the router. */
  announcers: ServiceKey[];
}

/** Plans every Service, from a few lists. Its only write, which a dry run leaves out, is the record of used ports. */
export async function findDrift(cluster: Cluster, dryRun: boolean): Promise<DriftReport> {
  const listed = await listLoadBalancers(cluster.api);
  await cluster.usedPorts.scan(listed, dryRun);
  cluster.forgetState();
  const state = await cluster.state({ readOnly: true, evenIfBroken: true });
  const inventories = await Promise.all(
    cluster.dataPlanes.map(async (plane) => [plane.name, await plane.list(listed)] as const),
  );
  const local = new Set(listed.filter((service) => isLocal(service) && !isCompanion(service)).map(keyOf));
  const slices = await listSlices(cluster.api, local).catch(ignoring(403));
  const stored = await cluster.outputs.list();
  const leases = await cluster.ledger.read();

  const services = listed.filter((service) => !isCompanion(service)).sort(byAdoptionOrder);
  const live = new Map(services.map((service) => [keyOf(service), service]));
  const mentioned = [
    ...leases
      .all()
      .flatMap((lease) => (lease.state === 'reserved' || lease.state === 'remembered' ? [] : lease.holder)),
    ...inventories.flatMap(([, inventory]) => inventory.keys),
    ...stored.keys,
  ];
  // Deleted Services come first, since others may be waiting for their ports.
  const keys = [...new Set(mentioned.filter((key) => !live.has(key))), ...live.keys()];

  const drifts: Drift[] = [];
  const followers: ServiceKey[] = [];
  const pace = pacer(cluster.clock);
  for (const key of keys) {
    await pace();
    const forwarders = new Map(inventories.map(([name, inventory]) => [name, inventory.forwarder(key)]));
    const own = slices?.get(key);
    const service = live.get(key);
    const outputs = await stored.outputsOf(key, service);
    const observed = { key, service, state, forwarders, outputs, podNodes: own && nodesWithReadyPods(own) };
    if (followsEndpoints(observed)) followers.push(key);
    const drift = driftOf(observed, leases, cluster.now());
    if ([drift.actions, drift.problems, drift.overlaps, drift.unannounced].some(({ length }) => length > 0))
      drifts.push(drift);
  }
  return {
    state,
    leases,
    services,
    drifts,
    followers,
    announcers: stored.keys,
    orphans: inventories.flatMap(([, inventory]) => inventory.orphans(keys)),
  };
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
  // What is announced follows from the forwarding, so it can be planned only once that is right.
  const outputs = forward && !forwarding ? undefined : planOutputs(observed, desired, forwarding, now);
  actions.push(...(outputs?.changes ?? []).map(describeOutputChange));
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
