import type { Lease } from '../allocator/lease.js';
import { versionOf } from '../allocator/lease.js';
import { digest } from '../digest.js';
import type { KubeObject, Metadata } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { annotationOf, isServiceKey, keyOf, splitKey } from '../kube/service.js';
import type { Forwarder, ForwardingSpec, Inventory } from './data-plane.js';

/** On every helper object and helper pod: the helper's name. */
export const HELPER_LABEL = 'portlease.dev/helper';
/** On every helper object: `namespace/name` of the Service that it forwards for, and its pool. */
export const HELPER_FOR = 'portlease.dev/helper-for';
export const HELPER_POOL = 'portlease.dev/helper-pool';
/** On every helper object: digests of the Service's bound leases, and of those that it last released. See also `statusPatch`. */
export const BOUND_DIGEST = 'portlease.dev/bound';
export const RELEASED_DIGEST = 'portlease.dev/released';

export function digestOfLeases(leases: Lease[]): string {
  return digest(leases.map(versionOf).sort().join(), 12);
}

/** The name of a Service's companion or DaemonSet. It leaves room for a pod's suffix within 63 characters. */
export function helperName(key: ServiceKey): string {
  return `portlease-${splitKey(key).name.slice(0, 34)}-${digest(key, 12)}`;
}

/** The helper's name, if this could be the name of a helper, of one of its pods, or of one of its EndpointSlices. */
export function helperNameIn(name: string): string | undefined {
  return /^(portlease-.+-[0-9a-f]{12})(-[a-z0-9]{5}|-[0-9a-f]{10})?$/.exec(name)?.[1];
}

/** The Service that a helper says it is for, if the helper's name matches that Service. */
export function ownerOfHelper(helper: KubeObject): ServiceKey | undefined {
  const key = annotationOf(helper, HELPER_FOR);
  return key && isServiceKey(key) && helperName(key) === helperNameIn(helper.metadata.name) ? key : undefined;
}

/** The digests make every change of a lease a change of the helper, even one that leaves its ports as they are. */
export function helperMetadata({
  key,
  pool,
  leaseDigests,
}: ForwardingSpec): Required<Pick<Metadata, 'labels' | 'annotations'>> {
  return {
    labels: { [HELPER_LABEL]: helperName(key), 'app.kubernetes.io/managed-by': 'portlease' },
    annotations: { [HELPER_FOR]: key, [HELPER_POOL]: pool.name, ...leaseDigests },
  };
}

/** The inventory of a data plane whose helper for a Service is at a `namespace/name` that `locate` gives. */
export function inventoryOf<Helper extends KubeObject>(
  helpers: Helper[],
  locate: (key: ServiceKey) => string[],
  forwarderOf: (found: Helper[]) => Forwarder,
): Inventory {
  const byLocation = new Map(helpers.map((helper) => [keyOf(helper), helper]));
  return {
    keys: helpers.flatMap((helper) => ownerOfHelper(helper) ?? []),
    forwarder: (key) =>
      forwarderOf(helpers.length > 0 ? locate(key).flatMap((place) => byLocation.get(place) ?? []) : []),
    orphans(keys) {
      const expected = new Set(helpers.length > 0 ? keys.flatMap(locate) : []);
      return helpers
        .filter((helper) => !expected.has(keyOf(helper)))
        .map((helper) => ({ subject: keyOf(helper), remove: () => forwarderOf([helper]).withdraw() }));
    },
  };
}

/** The pool and the digests that `helperMetadata` put on a helper. */
export function recordedOn(helper: KubeObject): { poolName: string; leaseDigests: Record<string, string> } {
  const digests = [BOUND_DIGEST, RELEASED_DIGEST].flatMap((key) => {
    const value = annotationOf(helper, key);
    return value ? [[key, value]] : [];
  });
  return { poolName: annotationOf(helper, HELPER_POOL) ?? '', leaseDigests: Object.fromEntries(digests) };
}
