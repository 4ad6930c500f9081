import type { ClusterState } from '../allocator/cluster-state.js';
import type { Change } from '../allocator/lease.js';
import { leaseIn } from '../allocator/lease.js';
import { byAdoptionOrder } from '../allocator/ownership.js';
import { portName } from '../allocator/ports.js';
import type { Cluster } from '../cluster.js';
import type { DaemonSet, Helpers } from '../dataplanes/data-plane.js';
import { HELPER_LABEL, helperName, ownerOfHelper } from '../dataplanes/helpers.js';
import { listLoadBalancers } from '../kube/list-services.js';
import type { Service } from '../kube/service.js';
import { ingressOf, isCompanion, keyOf, splitKey } from '../kube/service.js';
import type { Snapshot } from '../ledger/snapshot.js';
import type { ServiceEvent } from './events.js';
import { exposureOf } from './forwarding-spec.js';
import type { LeasePlan } from './lease-plan.js';
import { planLeases } from './lease-plan.js';
import { listDaemonSets } from './observe.js';
import { otherPlanes } from './reconcile.js';
import { troublesOf } from './report.js';
import { statusPatch } from './status.js';

/** One Service, or what a deleted one left behind, compared with what should be. */
export interface Finding {
  holder: string;
  service?: Service;
  intent: LeasePlan;
  /** What a sync would change. */
  differences: string[];
  /** Why it is not served, where a sync would not help. */
  troubles: ServiceEvent[];
}

export interface DriftReport {
  state: ClusterState;
  leases: Snapshot;
  services: Service[];
  /** Only those with a difference or a trouble, in the order in which to deal with them. */
  findings: Finding[];
  /** Helpers that name no Service. */
  strays: { companions: Service[]; daemonSets: DaemonSet[] };
}

/** Compares all Services, leases and helpers, in a few lists and with no write. */
export async function findDrift(cluster: Cluster): Promise<DriftReport> {
  cluster.config.forget();
  cluster.network.forget();
  const state = await cluster.state({ readOnly: true });
  // DaemonSets first: each was made after its Service, so the later list has that Service unless it is gone.
  const { daemonSets, pods } = await listDaemonSets(cluster);
  const listed = await listLoadBalancers(cluster.api);
  const leases = await cluster.ledger.read();

  const services = listed.filter((service) => !isCompanion(service)).sort(byAdoptionOrder);
  const companions = new Map(listed.filter(isCompanion).map((companion) => [keyOf(companion), companion]));
  const daemons = new Map(daemonSets.map((daemonSet) => [daemonSet.metadata.name, daemonSet]));
  const live = new Map(services.map((service) => [keyOf(service), service]));
  const named = [
    ...leases
      .all()
      .flatMap((lease) => (lease.state === 'reserved' || lease.state === 'remembered' ? [] : lease.holder)),
    ...[...companions.values(), ...daemonSets].flatMap((helper) => ownerOfHelper(helper) ?? []),
    ...Object.values(cluster.planes).flatMap((plane) => plane.holders?.() ?? []),
  ];

  const findings: Finding[] = [];
  // Those that are gone come first, since others may be waiting for their ports.
  for (const holder of [...new Set(named.filter((each) => !live.has(each))), ...live.keys()]) {
    const name = helperName(holder);
    const companionKey = `${splitKey(holder).namespace}/${name}`;
    const daemonSet = daemons.get(name);
    const own = daemonSet ? pods.filter((pod) => pod.metadata.labels?.[HELPER_LABEL] === name) : [];
    const helpers = { companion: companions.get(companionKey), daemonSet, pods: own };
    companions.delete(companionKey);
    daemons.delete(name);
    const finding = compare(cluster, holder, live.get(holder), helpers, state, leases);
    if (finding.differences.length > 0 || finding.troubles.length > 0) findings.push(finding);
  }
  return {
    state,
    leases,
    services,
    findings,
    strays: { companions: [...companions.values()], daemonSets: [...daemons.values()] },
  };
}

export function compare(
  cluster: Cluster,
  holder: string,
  service: Service | undefined,
  helpers: Helpers,
  state: ClusterState,
  leases: Snapshot,
): Finding {
  const intent = planLeases({ holder, service, runs: (pool) => cluster.runs(pool) }, state, leases, Date.now());
  const { decision } = intent;
  const differences = intent.changes.map(describeChange);
  const finding = { holder, service, intent, differences };

  if (!intent.managedHere) {
    const local = Object.values(cluster.agent?.planes ?? {}).some((plane) => plane.carries(holder, helpers));
    if (local && decision?.kind !== 'stranded') differences.push('withdraw forwarding');
    const waiting = decision?.kind === 'granted' && service && ingressOf(service).length === 0 && !cluster.agent;
    const problem = waiting
      ? `it shows no address yet: is "portlease agent --pool ${decision.pool?.name}" running?`
      : undefined;
    return { ...finding, troubles: decision ? troublesOf(decision, undefined, problem) : [] };
  }

  const { exposure, problem } = exposureOf(service, intent, state);
  const plane = exposure && cluster.planes[exposure.pool.dataPlane];
  const forwarding = exposure && plane?.inspect(exposure, helpers);
  if (otherPlanes(cluster, plane, holder, helpers).length > 0) differences.push('withdraw forwarding');
  if (exposure && !forwarding) differences.push('set up forwarding');
  else if (service && statusPatch(service, intent, forwarding)) differences.push('write status');
  if (differences.length === 0 && intent.releasing.length > 0) differences.push('finish a release');
  return { ...finding, troubles: decision ? troublesOf(decision, forwarding, problem) : [] };
}

function describeChange(change: Change): string {
  const verbs = {
    reserved: 'bind',
    bound: 'bind',
    releasing: 'release',
    foreign: 'note as foreign',
    remembered: 'free',
  };
  return `${'put' in change ? verbs[change.put.state] : 'free'} ${portName(leaseIn(change))}`;
}
