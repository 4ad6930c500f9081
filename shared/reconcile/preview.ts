import { isIP } from 'node:net';
import type { DryRun } from '../admission/admit.js';
import { addressesOfNode, entriesFor, isNodesEntry } from '../allocator/addresses.js';
import type { ClusterState } from '../allocator/cluster-state.js';
import type { Decision } from '../allocator/decide.js';
import { isFrozen } from '../allocator/decide.js';
import type { LeaseView } from '../allocator/lease.js';
import type { Grant } from '../allocator/ports.js';
import { portName } from '../allocator/ports.js';
import { statusGrants } from '../allocator/service-status.js';
import { openAddresses } from '../allocator/shown-addresses.js';
import { pacer } from '../clock.js';
import type { Cluster } from '../cluster.js';
import { listLoadBalancers } from '../kube/list-services.js';
import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { ingressOf, keyOf, portsOf, statusAddresses } from '../kube/service.js';
import { allocate, dryRunOptions } from '../ledger/allocate.js';
import type { Problem } from '../messages/problems.js';
import { planForwarding } from './forwarding-spec.js';
import type { Observed } from './observe.js';
import type { Plan } from './plan.js';
import { plan } from './plan.js';
import { survey } from './survey.js';

/** What another config would do to one running Service. */
export interface ConfigChange {
  service: ServiceKey;
  pool?: string;
  /** The ports that it would have. */
  grants: Grant[];
  effects: Effect[];
  /** It is another load balancer's until then. */
  isTakenOver?: boolean;
}

export type Effect =
  | { code: 'port-moves'; grant: Grant; to: number }
  | { code: 'port-closes'; grant: Grant; problem?: Problem }
  | { code: 'loses-addresses'; addresses: string[] }
  | { code: 'gains-addresses'; addresses: string[] }
  | { code: 'loses-pool'; pool: string };

export function isLoss({ code }: Effect): boolean {
  return code === 'port-moves' || code === 'port-closes' || code === 'loses-addresses';
}

/** Plans each running Service under the config of `dryRun`, as the sweep would, and leaves the result in its ledger. */
export async function previewConfig(cluster: Cluster, dryRun: DryRun): Promise<ConfigChange[]> {
  const found = await survey(cluster, await listLoadBalancers(cluster.api));
  // The agents' pools are planned too.
  const current = { ...found.state, manages: () => true };
  const next = { ...dryRun.state, manages: () => true };
  const pace = pacer(cluster.clock);
  const changes: ConfigChange[] = [];
  for (const service of found.services.filter((each) => ingressOf(each).length > 0)) {
    await pace();
    const observed = { ...(await found.observed(keyOf(service))), state: current };
    const before = plan(observed, found.leases, cluster.now());
    const planNext = (state: ClusterState, leases: LeaseView): Plan =>
      plan({ ...observed, state }, leases, cluster.now());
    let after = planNext(next, dryRun.ledger.cached);
    if (before.otherWriter && after.decision) {
      const { pool, grants } = after.decision;
      const effects = openedByTakeOver(service, after.decision, next);
      if (effects.length > 0)
        changes.push({ service: observed.key, pool: pool?.name, grants, effects, isTakenOver: true });
    }
    if (before.ownership !== 'ours' || before.otherWriter) continue;
    // Like a reconcile, this takes a second attempt for ports that span blocks.
    for (let attempts = 0; after.changes.length > 0 && attempts < 2; attempts++)
      after = await allocate(cluster, next, dryRunOptions(dryRun.ledger), planNext);

    const effects = effectsOf(
      service,
      { observed, desired: before },
      { observed: { ...observed, state: next }, desired: after },
    );
    const { pool, grants = [] } = after.decision ?? {};
    if (effects.length > 0) changes.push({ service: observed.key, pool: pool?.name, grants, effects });
  }
  return changes;
}

/** The addresses on which a Service of another load balancer would answer for the first time. */
export function openedByTakeOver(service: Service, { pool, grants }: Decision, state: ClusterState): Effect[] {
  if (!pool || grants.length === 0) return [];
  const shown = statusAddresses(service);
  // A status shows a node by one of its addresses, and the port is open on the others too.
  const onShownNodes = state.network.nodes
    .map(addressesOfNode)
    .filter((addresses) => addresses.some((address) => shown.includes(address)));
  const open = new Set([...shown, ...onShownNodes.flat()]);
  const addresses = openAddresses(service, pool, state).filter((address) => !open.has(address));
  return addresses.length > 0 ? [{ code: 'gains-addresses', addresses }] : [];
}

interface Planned {
  observed: Observed;
  desired: Plan;
}

function effectsOf(service: Service, before: Planned, after: Planned): Effect[] {
  const { refusal, grants = [], pool } = after.desired.decision ?? {};
  if (refusal?.code === 'pool-removed')
    return before.desired.decision?.refusal?.code === 'pool-removed'
      ? []
      : [{ code: 'loses-pool', pool: refusal.pool }];

  const [was, will] = [addressesOf(service, before), addressesOf(service, after)];
  const problem = refusal ?? after.desired.problem;
  const isClosed = will.known && will.all.length === 0;
  const outside = new Map(isClosed ? [] : grants.map((grant) => [portName(grant), grant.outside]));
  const requested = new Set(portsOf(service).map(portName));
  const effects = statusGrants(service).flatMap((grant): Effect | [] => {
    const to = outside.get(portName(grant));
    if (to === grant.outside || !requested.has(portName(grant))) return [];
    return to === undefined ? { code: 'port-closes', grant, problem } : { code: 'port-moves', grant, to };
  });
  // Only an agent knows an interface's addresses, so here the interface's name stands for them.
  if (!pool || (!was.known && isFrozen(before.desired.decision))) return effects;
  const lost = was.all.filter((address) => !will.all.includes(address));
  const hidden = was.shown.filter((address) => !will.shown.includes(address));
  const gained = will.all.filter((address) => !was.all.includes(address));
  if (!isClosed && lost.length + hidden.length > 0)
    effects.push({ code: 'loses-addresses', addresses: [...new Set([...lost, ...hidden])] });
  if (gained.length > 0) effects.push({ code: 'gains-addresses', addresses: gained });
  return effects;
}

/** `all` are those that are forwarded or shown. */
function addressesOf(
  service: Service,
  { observed, desired }: Planned,
): { all: string[]; shown: string[]; known: boolean } {
  const pool = desired.decision?.pool;
  if (isFrozen(desired.decision)) {
    const shown = statusAddresses(service);
    const forwarded = desired.forward?.spec.addresses;
    return { all: [...new Set([...shown, ...(forwarded ?? [])])], shown, known: forwarded !== undefined };
  }
  const forwarded = planForwarding(observed, desired).spec?.addresses ?? [];
  const shown = forwarded.length > 0 ? (desired.show?.(forwarded) ?? forwarded) : [];
  const interfaces = pool ? entriesFor(pool, observed.key).filter((entry) => !isNodesEntry(entry) && !isIP(entry)) : [];
  return { all: [...new Set([...forwarded, ...shown, ...interfaces])], shown, known: true };
}
