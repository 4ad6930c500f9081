import { isDeepStrictEqual } from 'node:util';
import { isCloseOnly } from '../allocator/decide.js';
import type { Decision } from '../allocator/decision.js';
import { isForwarded, isOurEntry, otherStatusWriter } from '../allocator/ownership.js';
import type { Assignment } from '../allocator/ownership-rule.js';
import { ruleIn } from '../allocator/ownership-rule.js';
import { whoServes } from '../allocator/who-serves.js';
import type { Forwarder, ForwardingStatus } from '../dataplanes/data-plane.js';
import type { Service } from '../kube/objects.js';
import { ingressOf, keyOf } from '../kube/service.js';
import type { LeaseView } from '../model/lease.js';
import type { Problem } from '../model/problem.js';
import type { Waiters } from '../model/waiters.js';
import type { GrantedPorts } from '../outputs/publisher.js';
import { planPublishing } from '../outputs/publishing.js';
import { waiterFor } from '../records/waiting.js';
import { planCloseOnly } from './close-only.js';
import { planExtra } from './extra.js';
import { planForwarding } from './forwarding-spec.js';
import { LeaseChanges } from './lease-plan.js';
import type { Observed } from './observe.js';
import { planForOther, portsOfOther } from './others.js';
import type { ActivePlan, NotOursPlan, OtherStatus, Plan, ServePlan, WaitingChange } from './plan-types.js';
import { decisionIn, isActive } from './plan-types.js';

/**
 * Pure. The reconciler acts on its result, and the sweep and the CLI report it. `marks` are the leases that an earlier
 * attempt of the same reconcile set out to release.
 */
export function plan(observed: Observed, leases: LeaseView, now: number, marks?: ReadonlySet<string>): Plan {
  const own = planOwnPorts(observed, leases, now, marks);
  if (!isActive(own)) return own;
  const granted = portsForExtra(observed, own);
  const isAgents =
    own.kind === 'not-ours' && typeof granted === 'object' && granted.pool && !observed.state.manages(granted.pool);
  const extra = isAgents ? undefined : planExtra(observed, granted, leases, now);
  return extra ? { ...own, extra, changes: [...own.changes, ...extra.changes] } : own;
}

/** The ports to which an extra way in may lead. */
function portsForExtra({ service, state }: Observed, own: ActivePlan): GrantedPorts | 'close-only' | undefined {
  if (own.kind === 'serve') return own.forward && own.decision;
  if (own.kind === 'close-only') return 'close-only';
  if (!service || own.ownership === 'none') return undefined;
  return state.configError ? 'close-only' : portsOfOther(service, state);
}

function planOwnPorts(observed: Observed, leases: LeaseView, now: number, marks?: ReadonlySet<string>): Plan {
  const { key, service, state } = observed;
  const draft = new LeaseChanges(key, service?.metadata.uid ?? '', leases, now, marks);
  const assignment: Assignment = service ? whoServes(service, state, leases, now) : { ownership: 'none' };
  if (!service || assignment.ownership !== 'ours') return planLeaving(observed, assignment, draft, leases, now);

  const { decision } = assignment;
  if (isCloseOnly(decision)) {
    const { otherWriter } = otherStatusOf(observed, leases);
    return {
      kind: 'close-only',
      decision,
      changes: [],
      otherWriter,
      ...planCloseOnly(observed, service, leases.of(key), now),
    };
  }
  // Neither of these next two takes a port, so neither needs to check the leases in its way.
  const unchecked = { ...decision, preconditions: { ...decision.preconditions, blockers: [] } };
  const isRunning = leases.of(key).some(isForwarded) || ingressOf(service).length > 0;
  if (!isRunning && state.usedPorts.waitMs(now))
    return { kind: 'await-nodes', decision: unchecked, changes: [], nodes: state.usedPorts.unreported() };
  if (!state.manages(decision.pool)) {
    draft.bindForAnother(decision);
    const withdraw = existingIn(observed).filter(({ inProcess }) => inProcess);
    return { kind: 'handled-by-agent', decision: unchecked, changes: draft.changes, withdraw };
  }
  if (draft.reserveAcrossBlocks(decision)) return { kind: 'reserve', decision, changes: draft.changes };
  return planServing({ ...observed, service }, decision, draft, leases, now);
}

/** For a Service that is gone, needs no load balancer, or is another load balancer's. */
function planLeaving(
  observed: Observed,
  assignment: Assignment,
  draft: LeaseChanges,
  leases: LeaseView,
  now: number,
): NotOursPlan {
  const { key, service, state } = observed;
  const isGone = !service || service.metadata.deletionTimestamp !== undefined;
  const releasing = draft.markOthers([], { isGone });
  const isForeign = service && assignment.ownership === 'foreign';
  if (isForeign) draft.noteForeign(service, state);
  else draft.releaseForeign(state, isGone);
  return {
    kind: 'not-ours',
    ownership: isForeign ? 'foreign' : 'none',
    adoptionRefused: isForeign ? assignment.adoptionRefused : undefined,
    changes: draft.changes,
    releasing,
    ending: draft.ending,
    withdraw: existingIn(observed),
    publishing: isForeign ? planForOther(service, state, leases, now) : [],
    waiting: state.waiters.of(key) && 'remove',
    ...otherStatusOf(observed, leases),
  };
}

function planServing(
  observed: Observed & { service: Service },
  decision: Decision,
  draft: LeaseChanges,
  leases: LeaseView,
  now: number,
): ServePlan {
  const { service, state } = observed;
  draft.noteSuccessors(decision);
  const bound = draft.bind(decision);
  const releasing = draft.markOthers(bound, decision.pendingPorts);
  draft.dropUnusedReservations(service, bound);
  draft.dropForeign(bound, state.config);

  const { spec, problem } = planForwarding(observed, { decision, bound, releasing });
  const forwarder = spec && observed.forwarders.get(spec.pool.dataPlane);
  const existing = existingIn(observed);
  const forwarded = (): string[] => existing.flatMap((each) => each.current()?.addresses ?? []);
  return {
    kind: 'serve',
    service,
    decision,
    changes: draft.changes,
    bound,
    releasing,
    ending: draft.ending,
    forward: spec && forwarder && { spec, forwarder },
    problem,
    withdraw: existing.filter((each) => each !== forwarder),
    publishing: planPublishing(service, decision, state, leases, now),
    waiting: planWaiting(service, decision, state.waiters),
    followUp: ruleIn(state.config)?.followUp(service, decision.pool, forwarded(), state),
    ...otherStatusOf(observed, leases),
  };
}

function existingIn({ forwarders }: Observed): Forwarder[] {
  return [...forwarders.values()].filter(({ exists }) => exists);
}

function otherStatusOf({ service, state }: Observed, leases: LeaseView): OtherStatus {
  const otherWriter = service && otherStatusWriter(service, leases, state);
  if (!service || !otherWriter) return { otherEntries: [] };
  const isOurs = isOurEntry(service, leases, state);
  return { otherWriter, otherEntries: ingressOf(service).filter((entry) => !isOurs(entry)) };
}

function planWaiting(
  service: Service,
  { pool, pendingPorts: { awaits, hasTurn } }: Decision,
  waiters: Waiters,
): WaitingChange | undefined {
  const waiter = pool && hasTurn ? waiterFor(service, pool.name, awaits, waiters) : undefined;
  return isDeepStrictEqual(waiter, waiters.of(keyOf(service))) ? undefined : (waiter ?? 'remove');
}

/** Why the Service is not served, or not on all of its ports. */
export function problemsOf(plan: Plan, forwarding?: ForwardingStatus): Problem[] {
  const refusal = decisionIn(plan)?.refusal;
  // A broken config is the operator's to see. It is no problem for a Service that keeps running.
  if (plan.kind === 'close-only' && refusal?.code === 'config-broken' && plan.ingress.length > 0) return [];
  const ports = forwarding?.hostRefused;
  const problems: (Problem | undefined)[] = [
    refusal,
    plan.kind === 'await-nodes' ? { code: 'awaiting-node-reports', nodes: plan.nodes } : undefined,
    (plan.kind === 'serve' ? plan.problem : undefined) ?? forwarding?.problem,
    ports?.size ? { code: 'host-refused-ports', ports } : undefined,
  ];
  return problems.filter((each) => each !== undefined);
}
