import { isDeepStrictEqual } from 'node:util';
import { isFrozen } from '../allocator/decide.js';
import type { LeaseView } from '../allocator/lease.js';
import { shownAddresses } from '../allocator/shown-addresses.js';
import type { Waiter } from '../allocator/waiters.js';
import { planRouter } from '../announce/router-plan.js';
import type { Forwarder, ForwardingSpec, ForwardingStatus } from '../dataplanes/data-plane.js';
import type { ForwardingProblem } from '../dataplanes/problem.js';
import type { Ingress } from '../kube/objects.js';
import type { Problem } from '../messages/problems.js';
import { waiterFor } from '../used-ports/waiting.js';
import { planForwarding, podNodesFor } from './forwarding-spec.js';
import { planFrozen } from './frozen.js';
import type { LeasePlan } from './lease-plan.js';
import { planLeases } from './lease-plan.js';
import type { Observed } from './observe.js';

/** Everything that should be true of one Service. */
export interface Plan extends LeasePlan {
  /** What to forward, and through which data plane. Missing if nothing is to be forwarded. */
  forward?: { spec: ForwardingSpec; forwarder: Forwarder };
  /** The forwarding in other data planes, which must go. */
  withdraw: Forwarder[];
  /** Why nothing can be forwarded. */
  problem?: ForwardingProblem;
  /** The addresses and host names to show, given the addresses that are forwarded. */
  show?(forwarded: string[]): string[];
  /** The status of a Service whose pool can't be known. */
  frozenIngress?: Ingress[];
  /** Set if its entry in the record of waiting Services must change. With no `waiter`, it must go. */
  inLine?: { waiter?: Waiter };
}

/** Pure. The reconciler acts on its result, and the sweep and the CLI report it. */
export function plan(observed: Observed, leases: LeaseView, now: number): Plan {
  const leasePlan = planLeases(observed, leases, now);
  const existing = [...observed.forwarders.values()].filter(({ exists }) => exists);
  const { service } = observed;
  if (service && isFrozen(leasePlan.decision))
    return { ...leasePlan, ...planFrozen(observed, service, leases.of(observed.key)) };
  if (leasePlan.awaitedNodes)
    return { ...leasePlan, withdraw: [], problem: { code: 'awaiting-node-reports', nodes: leasePlan.awaitedNodes } };
  // The process that manages this Service can't close a listener in this one.
  if (!leasePlan.managedHere) return { ...leasePlan, withdraw: existing.filter(({ inProcess }) => inProcess) };
  const { spec, problem } = planForwarding(observed, leasePlan);
  const forwarder = spec && observed.forwarders.get(spec.pool.dataPlane);
  const forward = spec && forwarder && { spec, forwarder };
  const pool = leasePlan.decision?.pool;
  const podNodes = pool && podNodesFor(observed, pool);
  const show =
    service &&
    pool &&
    ((forwarded: string[]) => {
      const { shown } = planRouter(observed, leasePlan.decision, forwarded, now);
      return shown ? [shown] : shownAddresses(service, pool, forwarded, observed.state, podNodes);
    });
  const withdraw = existing.filter((each) => each !== forwarder);
  return { ...leasePlan, forward, show, withdraw, problem, inLine: planWaiting(observed, leasePlan) };
}

function planWaiting({ key, service, state }: Observed, { decision }: LeasePlan): Plan['inLine'] {
  const { waiters } = state.usedPorts;
  const waiter = service && decision?.pool && waiterFor(service, decision.pool.name, decision.awaits ?? [], waiters);
  return isDeepStrictEqual(waiter, waiters.of(key)) ? undefined : { waiter };
}

/** Why the Service is not served, or not on all of its ports. */
export function problemsOf({ decision, problem, frozenIngress }: Plan, forwarding?: ForwardingStatus): Problem[] {
  // A broken config is the operator's to see. It is no problem for a Service that keeps running.
  if (decision?.refusal?.code === 'config-broken' && frozenIngress?.length) return [];
  const ports = forwarding?.hostRefused;
  const problems: (Problem | undefined)[] = [
    decision?.refusal,
    problem ?? forwarding?.problem,

    ports?.size ? { code: 'host-refused-ports', ports } : undefined,
  ];
  return problems.filter((each) => each !== undefined);
}
