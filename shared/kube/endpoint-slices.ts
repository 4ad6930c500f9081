import type { Api } from './api.js';
import type { EndpointSlice, KubeObject } from './objects.js';
import { pathOf } from './paths.js';
import type { ServiceKey } from './service.js';
import { splitKey } from './service.js';

export const SERVICE_NAME_LABEL = 'kubernetes.io/service-name';

/** The Service that an EndpointSlice belongs to. */
export function serviceOfSlice({ metadata }: KubeObject): ServiceKey {
  return `${metadata.namespace}/${metadata.labels?.[SERVICE_NAME_LABEL]}`;
}

export function hasReadyEndpoint({ endpoints }: EndpointSlice): boolean {
  return (endpoints ?? []).some(({ conditions }) => conditions?.ready !== false);
}

export function listSlicesOf(api: Api, key: ServiceKey): Promise<EndpointSlice[]> {
  const { namespace, name } = splitKey(key);
  return api.list(
    pathOf('EndpointSlice', namespace),
    { query: { labelSelector: `${SERVICE_NAME_LABEL}=${name}` } },
    trimmedSlice,
  );
}

/** The EndpointSlices of these Services. It lists all of the cluster's once, which is cheaper than a list for each. */
export async function listSlices(api: Api, keys: Set<ServiceKey>): Promise<Map<ServiceKey, EndpointSlice[]>> {
  const byService = new Map([...keys].map((key): [ServiceKey, EndpointSlice[]] => [key, []]));
  if (keys.size > 0)
    await api.list(pathOf('EndpointSlice'), {}, (slice) =>
      byService.get(serviceOfSlice(slice))?.push(trimmedSlice(slice)),
    );
  return byService;
}

function trimmedSlice({ metadata, addressType, endpoints, ports }: EndpointSlice): EndpointSlice {
  const { name, namespace, uid, resourceVersion, ownerReferences } = metadata;
  return { metadata: { name, namespace, uid, resourceVersion, ownerReferences }, addressType, endpoints, ports };
}

export const MANAGED_BY = 'endpointslice.kubernetes.io/managed-by';
const USUAL_MANAGERS = ['endpointslice-controller.k8s.io', 'endpointslicemirroring-controller.k8s.io', 'portlease.dev'];

/** Selects the slices that neither Kubernetes nor portlease made. Tools that scale to zero add such slices to a Service. */
export const ADDED_SLICES = { labelSelector: USUAL_MANAGERS.map((manager) => `${MANAGED_BY}!=${manager}`).join() };
