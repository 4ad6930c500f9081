import type { Api } from '../kube/api.js';
import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { keyOf } from '../kube/service.js';
import type { LeaseView } from '../model/lease.js';
import type { Network } from '../model/network.js';
import type { Config, Pool } from '../model/pool.js';
import type { PortUser } from '../model/port-user.js';
import type { Port } from '../model/ports.js';
import type { Problem } from '../model/problem.js';
import type { ClusterState, Reads } from './cluster-state.js';
import type { Decision } from './decision.js';

export type OwnershipState = Reads<'config' | 'addresses' | 'network' | 'usedPorts'>;

/** A Service that portlease leaves to another load balancer. */
export interface LeftToOther {
  ownership: 'foreign';
  /** Why portlease can't take it from that load balancer, where it otherwise would. */
  adoptionRefused?: Decision;
  /** Set for a request that a rule has judged: the ports that the other is about to open, and where to reserve them. */
  opening?: { decision: Decision; pools: Pool[]; isOnSomeNodes: boolean; warnings: Problem[] };
}

/** Who serves a Service, and on which ports. */
export type Assignment = { ownership: 'none' } | { ownership: 'ours'; decision: Decision } | LeftToOther;

/** What is left to do or to say about a Service that portlease serves. */
export interface FollowUp {
  /** For `repair`, as in "delete its pods". */
  actions: string[];
  problems: Problem[];
  /** Called last in a reconcile, so that a failure holds up nothing. */
  run(api: Api): Promise<void>;
}

/**
 * Divides the Services with no class between portlease and another load balancer, which opens ports on the same nodes
 * and would serve all of them. The ports of that one's Services are then remembered and inherited like any other.
 */
export interface OwnershipRule {
  isOn(config: Config): boolean;
  /** Whose the Service is so far. An `open` one is for `choose` to settle. */
  standing(service: Service, state: OwnershipState, leases: LeaseView): 'ours' | 'theirs' | 'open';
  choose(service: Service, state: ClusterState, leases: LeaseView, now: number): Assignment;
  /** For admission, of a request whose Service is not portlease's so far. */
  review(request: { service: Service; old?: Service }, state: ClusterState, leases: LeaseView, now: number): Assignment;
  /** The pools on whose addresses the other opens a Service's ports, and those ports. */
  opened(service: Service, state: OwnershipState, leases: LeaseView, now: number): { pools: Pool[]; ports: Port[] };
  /** The annotations that keep the other away from a Service that portlease serves. */
  marksFor(service: Service, network: Network): Record<string, string>;
  /** `forwarded` are the addresses on which it answers before this reconcile. */
  followUp(service: Service, pool: Pool | undefined, forwarded: string[], state: ClusterState): FollowUp;

  // These hold also while the rule is off, since marks and pods outlast a change of the config.

  /** The marks of the stored Service, for a request that may have dropped them. */
  keptMarks(service: Service, stored: Service): Record<string, string>;
  /** The patch that takes its marks off. It is empty if there are none. */
  unmark(service: Service): Record<string, string | null>;
  /** The Service whose ports this pod of the other load balancer opens, if it is such a pod. */
  serviceOfPod(user: PortUser): ServiceKey | undefined;
}

export const OWNERSHIP_RULES: OwnershipRule[] = [];

export function ruleIn(config: Config): OwnershipRule | undefined {
  return OWNERSHIP_RULES.find((rule) => rule.isOn(config));
}

/** The rule that decides who serves this Service. A class needs none. */
export function ruleFor({ spec }: Service, config: Config): OwnershipRule | undefined {
  return spec.loadBalancerClass ? undefined : ruleIn(config);
}

export function unmarked(service: Service): Record<string, string | null> {
  return Object.assign({}, ...OWNERSHIP_RULES.map((rule) => rule.unmark(service)));
}

export function isMarked(service: Service): boolean {
  return Object.keys(unmarked(service)).length > 0;
}

export function serviceOfPod(user: PortUser): ServiceKey | undefined {
  return OWNERSHIP_RULES.map((rule) => rule.serviceOfPod(user)).find(Boolean);
}

/** Whether the other load balancer has a pod for the Service on this port, or had one a moment ago and may be replacing it. */
export function hasPodOnPort(service: Service, port: Port, { usedPorts }: Reads<'usedPorts'>): boolean {
  return usedPorts.at(port).some(({ user }) => serviceOfPod(user) === keyOf(service));
}
