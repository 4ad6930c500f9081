// All that a feature can add to the core. The core names no feature: features/index.ts has the list.

import { PRIVATE_SERVICES } from './addresses/private-services.js';
import { admissionProblems } from './admission/problems.js';
import { caveats } from './allocator/caveats.js';
import { dataPlaneProblems } from './allocator/data-plane-problems.js';
import type { OwnershipRule } from './allocator/ownership-rule.js';
import { OWNERSHIP_RULES } from './allocator/ownership-rule.js';
import { refusals } from './allocator/refusals.js';
import type { AnnotationRule } from './annotations/limits.js';
import { ANNOTATION_RULES } from './annotations/limits.js';
import { annotationProblems } from './annotations/problems.js';
import type { UsersOnNode } from './cluster/network.js';
import { USERS_ON_NODES } from './cluster/network.js';
import type { ServiceSource } from './cluster/services.js';
import type { SurroundingsReader } from './config/first-config.js';
import { SURROUNDINGS_READERS } from './config/first-config.js';
import type { PoolKeys } from './config/pool-keys.js';
import { POOL_KEYS } from './config/pool-keys.js';
import { setUpProblems } from './config/problems.js';
import type { DataPlane } from './dataplanes/data-plane.js';
import type { Api } from './kube/api.js';
import type { ReconcileRequests, Watch } from './kube/declared-watch.js';
import type { ConfigMap, Service } from './kube/objects.js';
import type { SomeWords } from './messages/problems.js';
import { PROBLEM_WORDS } from './messages/problems.js';
import type { Capabilities, DataPlaneName } from './model/capabilities.js';
import { CAPABILITIES } from './model/capabilities.js';
import type { Lease } from './model/lease.js';
import type { NodeRecordKeys } from './model/node-reports.js';
import { NODE_RECORD_KEYS } from './model/node-reports.js';
import type { NodeRule } from './model/node-rule.js';
import { NODE_RULES } from './model/node-rule.js';
import type { Renumbering } from './model/shown-ports.js';
import { RENUMBERINGS } from './model/shown-ports.js';
import type { Output } from './outputs/output.js';
import { outputProblems } from './outputs/problems.js';
import type { Publisher } from './outputs/publisher.js';
import { PUBLISHERS } from './outputs/publisher.js';
import { reconcileProblems } from './reconcile/problems.js';
import type { NameStore } from './records/dns-names.js';
import type { PortSource, RecordSource } from './records/source.js';
import type { StateReader } from './state/state-source.js';
import type { Task } from './sweep/sweep.js';
import type { TriggerKind } from './triggers/targets.js';
import { TRIGGER_KINDS } from './triggers/targets.js';

export interface Feature {
  dataPlane?: { name: DataPlaneName; capabilities: Capabilities };
  poolKeys?: PoolKeys;
  annotations?: AnnotationRule[];
  /** The JSON Schemas of what it stores, by the names under which it declares them on `SchemaTypes`. */
  schemas?: Record<string, object>;
  nodeRecord?: NodeRecordKeys;
  problems?: SomeWords;
  publisher?: Publisher;
  renumbering?: Renumbering;
  triggers?: TriggerKind[];
  usersOnNode?: UsersOnNode;
  ownershipRule?: OwnershipRule;
  nodeRule?: NodeRule;
  surroundings?: SurroundingsReader;
  /** Whether this Service must never be reachable from the Internet. */
  staysPrivate?(service: Service): boolean;
  /** Builds what it needs for one cluster. It must make no call yet. */
  start?(core: Core): RunningFeature;
}

/** The parts of the core that a feature may build on. */
export interface Core {
  api: Api;
  namespace: string;
  services: ServiceSource;
  records: RecordSource;
  names: NameStore;
}

export interface RunningFeature extends StateReader {
  dataPlane?: DataPlane;
  portSource?: PortSource;
  tasks?: Task[];
  /** What the leader must watch for it. */
  leaderWatches?(): Watch<unknown>[];
  /** Called in a process that watches the cluster, whether it leads or not. */
  watch?(host: WatchHost): FeatureWatcher;
}

/** What a process that watches offers a feature. `wake` and `onOutput` do nothing unless that process leads. */
export interface WatchHost {
  /** Aborts when the process stops. */
  signal: AbortSignal;
  follow(watched: Watch<unknown>, signal: AbortSignal): Promise<void>;
  followServices(): void;
  wake(requests: ReconcileRequests, cause: string): void;
  onOutput(output: Output, deleted: boolean): ReconcileRequests;
}

/** A feature's share in the core's own watches. Each method says whom else the change concerns. */
export interface FeatureWatcher {
  /** `before` is the version that the cache had. */
  onService?(service: Service, deleted: boolean, before?: Service): ReconcileRequests;
  /** Leases that were just freed or bound. */
  onPorts?(leases: Lease[]): ReconcileRequests;
  onRecord?(record: ConfigMap, deleted: boolean): ReconcileRequests;
}

const CORE_PROBLEMS: SomeWords[] = [
  annotationProblems,
  refusals,
  caveats,
  dataPlaneProblems,
  setUpProblems,
  outputProblems,
  reconcileProblems,
  admissionProblems,
];

export const FEATURES: Feature[] = [];

/** Called once, before anything else. Each part goes to a list beside the code that reads it. */
export function useFeatures(features: Feature[]): void {
  const partsOf = <Key extends keyof Feature>(key: Key): NonNullable<Feature[Key]>[] =>
    features.map((feature) => feature[key]).filter((part) => part !== undefined);
  FEATURES.push(...features);
  for (const { name, capabilities } of partsOf('dataPlane')) CAPABILITIES.set(name, capabilities);
  for (const rule of partsOf('annotations').flat()) ANNOTATION_RULES.set(rule.key, rule);
  POOL_KEYS.push(...partsOf('poolKeys'));
  NODE_RECORD_KEYS.push(...partsOf('nodeRecord'));
  PROBLEM_WORDS.push(...CORE_PROBLEMS, ...partsOf('problems'));
  PUBLISHERS.push(...partsOf('publisher'));
  RENUMBERINGS.push(...partsOf('renumbering'));
  USERS_ON_NODES.push(...partsOf('usersOnNode'));
  OWNERSHIP_RULES.push(...partsOf('ownershipRule'));
  PRIVATE_SERVICES.push(...partsOf('staysPrivate'));
  NODE_RULES.push(...partsOf('nodeRule'));
  SURROUNDINGS_READERS.push(...partsOf('surroundings'));
  TRIGGER_KINDS.push(...partsOf('triggers').flat());
}
