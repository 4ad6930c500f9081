import { createHash } from 'node:crypto';
import type { Metadata } from '../kube/service.js';
import { annotationOf, isServiceKey, splitKey } from '../kube/service.js';

/** On every helper object and helper pod: the helper's name. */
export const HELPER_LABEL = 'portlease.dev/helper';
/** On every helper object: `namespace/name` of the Service that it forwards for, and its pool. */
export const HELPER_FOR = 'portlease.dev/helper-for';
export const HELPER_POOL = 'portlease.dev/helper-pool';

export function digest(text: string, length: number): string {
  return createHash('sha256').update(text).digest('hex').slice(0, length);
}

/** The name of a Service's companion or DaemonSet. It leaves room for a pod's suffix within 63 characters. */
export function helperName(holder: string): string {
  return `portlease-${splitKey(holder).name.slice(0, 34)}-${digest(holder, 12)}`;
}

/** The helper's name, if this could be the name of a helper or of one of its pods. */
export function helperNameIn(name: string): string | undefined {
  return /^(portlease-.+-[0-9a-f]{12})(-[a-z0-9]{5})?$/.exec(name)?.[1];
}

/** The Service that a helper says it is for, if its name bears that out. */
export function ownerOfHelper(helper: { metadata: Metadata }): string | undefined {
  const holder = annotationOf(helper, HELPER_FOR);
  return holder && isServiceKey(holder) && helperName(holder) === helperNameIn(helper.metadata.name)
    ? holder
    : undefined;
}
