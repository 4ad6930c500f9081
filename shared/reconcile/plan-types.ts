import type { Decision } from '../allocator/decision.js';
import type { FollowUp } from '../allocator/ownership-rule.js';
import type { Forwarder, ForwardingSpec, ForwardingStatus } from '../dataplanes/data-plane.js';
import type { Ingress, Service } from '../kube/objects.js';
import type { OwnCondition } from '../model/conditions.js';
import type { Change, Lease } from '../model/lease.js';
import type { Problem } from '../model/problem.js';
import type { Waiter } from '../model/waiters.js';
import type { ExtraWish, PublisherPlan } from '../outputs/publisher.js';

/** What to forward, and through which data plane. */
export interface Forwarding {
  spec: ForwardingSpec;
  forwarder: Forwarder;
}

/** The Service's extra way in. Its `changes` are among the plan's too. */
export interface ExtraPlan extends Pick<ServePlan, 'changes' | 'bound' | 'releasing' | 'forward' | 'withdraw'> {
  wanted?: ExtraWish;
  /** Missing until `forward` is in place. */
  status?: ForwardingStatus;
}

/** The Service's new entry in the waiting list, or `remove`. */
export type WaitingChange = Waiter | 'remove';

/** The part of its status that another load balancer wrote. */
export interface OtherStatus {
  otherWriter?: string;
  otherEntries: Ingress[];
}

/** portlease serves it from this process, as far as its decision allows. */
export interface ServePlan extends OtherStatus {
  kind: 'serve';
  service: Service;
  decision: Decision;
  changes: Change[];
  /** Its leases once the changes are stored. `bound` is in the order of the decision's grants. */
  bound: Lease[];
  releasing: Lease[];
  /** See `LeaseChanges`. */
  ending: Lease[];
  /** Missing if it has no ports, or if `problem` says why nothing can be forwarded. */
  forward?: Forwarding;
  problem?: Problem;
  /** The forwarding in other data planes, which must go. */
  withdraw: Forwarder[];
  publishing: PublisherPlan[];
  waiting?: WaitingChange;
  followUp?: FollowUp;
  extra?: ExtraPlan;
}

/** It is gone, needs no load balancer, or is another load balancer's. */
export interface NotOursPlan extends OtherStatus {
  kind: 'not-ours';
  ownership: 'foreign' | 'none';
  decision?: undefined;
  /** The refusal that keeps `takeOver` from adopting it, since it would lose a port that answers. */
  adoptionRefused?: Decision;
  changes: Change[];
  releasing: Lease[];
  /** See `LeaseChanges`. */
  ending: Lease[];
  withdraw: Forwarder[];
  /** Empty unless it is another load balancer's. */
  publishing: PublisherPlan[];
  waiting?: 'remove';
  extra?: ExtraPlan;
}

/** Its pool is unknown, because the config is broken or the pool was removed. Its leases stay, and it can only narrow. */
export interface CloseOnlyPlan {
  kind: 'close-only';
  decision: Decision;
  changes: Change[];
  extra?: ExtraPlan;
  forward?: Forwarding;
  withdraw: Forwarder[];
  /** What is left of its status. */
  ingress: Ingress[];
  /** The publishers' annotations that no longer hold. */
  endedAnnotations: string[];
  /** What is left of portlease's conditions. */
  conditions: OwnCondition[];
  otherWriter?: string;
}

/** Its new ports span ledger blocks, so they are only reserved, and the next attempt binds them. */
export interface ReservePlan {
  kind: 'reserve';
  decision: Decision;
  changes: Change[];
}

/** Forwarding and status are another process's job. This one only closes its own listeners. */
export interface HandledByAgentPlan {
  kind: 'handled-by-agent';
  decision: Decision;
  changes: Change[];
  withdraw: Forwarder[];
}

/** It gets no lease until these nodes have reported their listeners for the first time. */
export interface AwaitNodesPlan {
  kind: 'await-nodes';
  decision: Decision;
  changes: [];
  nodes: string[];
}

/** The plans under which this process writes forwarding and status. */
export type ActivePlan = ServePlan | NotOursPlan | CloseOnlyPlan;

/** Everything that should be true of one Service. */
export type Plan = ActivePlan | ReservePlan | HandledByAgentPlan | AwaitNodesPlan;

export function isActive(plan: Plan): plan is ActivePlan {
  return plan.kind === 'serve' || plan.kind === 'not-ours' || plan.kind === 'close-only';
}

export function extraIn(plan: Plan): ExtraPlan | undefined {
  return isActive(plan) ? plan.extra : undefined;
}

export function releasingIn(plan: Plan): Lease[] {
  return [...('releasing' in plan ? plan.releasing : []), ...(extraIn(plan)?.releasing ?? [])];
}

export function forwardingIn(plan: Plan): Forwarding | undefined {
  return 'forward' in plan ? plan.forward : undefined;
}

/** The decision, also if it is the reason that a Service is left with another load balancer. */
export function decisionIn(plan: Plan): Decision | undefined {
  return plan.kind === 'not-ours' ? plan.adoptionRefused : plan.decision;
}

export function publishingIn(plan: Plan): PublisherPlan[] {
  return 'publishing' in plan ? plan.publishing : [];
}

/** What its owner should know although it is served. */
export function caveatsIn(plan: Plan): Problem[] {
  const ofFeatures = [...publishingIn(plan), ...(plan.kind === 'serve' && plan.followUp ? [plan.followUp] : [])];
  return [...(plan.decision?.caveats ?? []), ...ofFeatures.flatMap(({ problems }) => problems)];
}
