import type { Service } from '../../shared/kube/objects.js';
import type { FieldSet } from '../../shared/kube/service.js';
import { annotationOf, portsOf } from '../../shared/kube/service.js';

/**
 * What applying `manifest` over `live` would store. Ports, labels and annotations that came from elsewhere than an
 * earlier apply stay, as a pin from `kubectl annotate` does.
 */
export function asApplied(manifest: Service, live: Service): Service {
  const last = lastApplied(live);
  const managers = live.metadata.managedFields ?? [];
  const applied = managers.filter(({ manager, operation }) => operation === 'Apply' || manager === 'helm');
  const wasApplied = (part: string, field: string, key: string): boolean =>
    applied.some(({ fieldsV1 }) => (fieldsV1 as FieldSet | undefined)?.[`f:${part}`]?.[`f:${field}`]?.[key]);

  const merged = (field: 'labels' | 'annotations'): Record<string, string> => {
    const others = Object.entries(live.metadata[field] ?? {}).filter(
      ([key]) => last?.metadata?.[field]?.[key] === undefined && !wasApplied('metadata', field, `f:${key}`),
    );
    return { ...Object.fromEntries(others), ...manifest.metadata[field] };
  };
  const named = [...portsOf(manifest), ...(last?.spec?.ports ?? [])].map(({ port }) => port);
  const otherPorts = portsOf(live).filter(
    ({ port, protocol }) =>
      !named.includes(port) && !wasApplied('spec', 'ports', `k:${JSON.stringify({ port, protocol })}`),
  );
  return {
    metadata: { ...manifest.metadata, labels: merged('labels'), annotations: merged('annotations') },
    spec: { ...manifest.spec, ports: [...portsOf(manifest), ...otherPorts] },
  };
}

function lastApplied(live: Service): Partial<Service> | undefined {
  try {
    return JSON.parse(annotationOf(live, 'kubectl.kubernetes.io/last-applied-configuration') ?? '{}');
  } catch {
    return undefined;
  }
}
