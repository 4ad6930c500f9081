import { isDeepStrictEqual } from 'node:util';
import type { ClusterState } from '../allocator/cluster-state.js';
import type { ServiceEvent } from '../events/reasons.js';
import { satisfiesPatch } from '../kube/merge-patch.js';
import type { ConfigMap, Service } from '../kube/objects.js';
import type { Kind } from '../kube/paths.js';
import type { Grant } from '../model/ports.js';
import type { Problem } from '../model/problem.js';

/** An object that tells an app or another program about one Service. */
export type Output = ConfigMap & { spec?: object; status?: object };
export type Content = Pick<Output, 'data' | 'spec'> & {
  /** In both, `null` means that it must be absent. */
  annotations?: Record<string, string | null>;
  labels?: Record<string, string | null>;
};

/** What is stored under an output's name. It may be someone else's. */
export interface Found {
  object?: Output;
  unavailable?: 'forbidden' | 'no-crd';
}

/** An output's content, or that it stays as it is. Nothing means that there should be none. */
export type Wanted = Content | 'keep' | undefined;

/** One kind of object that a publisher writes, at most one for each Service. */
export interface OutputKind {
  /** For logs and `repair`, as in "write its ConfigMap". */
  subject: string;
  apiVersion: string;
  /** For a cluster whose CRD lacks that version. */
  olderApiVersion?: string;
  kind: Kind;
  /** Marks the objects that are portlease's. */
  label: string;
  /** By default it is `SERVICE-outside` beside its Service, which owns it. With this it is in portlease's namespace. */
  namePrefix?: string;
  /** Whether any of these Services may have one. By default any may. */
  isInUse?(state: ClusterState, services: Service[]): boolean;
  /** Whether it makes the Service's own name lead to it. The status shows that name only once these are stored. */
  routesName?: boolean;
  /** Set if its feature watches this kind itself, or if its CRD is optional and so it is left to the sweep. */
  needsNoWatch?: boolean;
  /** What to report if its CRD is not installed. Nothing, if the Service can do without. */
  noCrd?(service: Service): Problem | undefined;
  /** Whether the Service may want one, so that someone else's object of that name matters. */
  isAskedFor(service: Service, state: ClusterState): boolean;
  /** While the Service's pool is unknown, nothing is opened, but what its owner closes is closed. */
  whileCloseOnly(service: Service, isOpen: boolean, stored: Output | undefined): Wanted;
  /** Whether the stored one lets in more than this content would. It is then deleted if the change is refused. */
  isUnsafeToKeep?(stored: Output, content: Content): boolean;
  annotations?(content: Content, stored: Output | undefined, now: string): Record<string, string>;
  /** The DNS names that an object or its content publishes. The Service must hold each. */
  namesIn?(content: Content): string[];
  /** The Event that a write of it earns, if any. */
  eventOn?(stored: Output | undefined, written: Output, grants: Grant[], now: number): ServiceEvent | undefined;
}

/** What is stored for one Service. A kind that was not read is missing. */
export type Outputs = Map<OutputKind, Found>;

export function storedIn(outputs: Outputs | undefined, kind: OutputKind): Output | undefined {
  return outputs?.get(kind)?.object;
}

export function isOwnOutput({ label }: OutputKind, { metadata }: Output): boolean {
  return metadata.labels?.[label] !== undefined;
}

export function hasContent(stored: Output, { data, spec, annotations, labels }: Content): boolean {
  return (
    isDeepStrictEqual(stored.data, data) &&
    satisfiesPatch(stored.spec, spec) &&
    satisfiesPatch(stored.metadata, { annotations, labels })
  );
}
