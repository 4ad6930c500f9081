import type { IngressClass, Metadata } from '../kube/objects.js';
import { matches } from '../model/pool.js';

const DEFAULT_CLASS = 'ingressclass.kubernetes.io/is-default-class';
const HELM_LABELS = ['app.kubernetes.io/name', 'app.kubernetes.io/instance'];

/** All that portlease reads from an IngressClass. */
export interface ClassSummary {
  name: string;
  isDefault: boolean;
  isTraefik: boolean;
  helmLabels: Record<string, string>;
  /** Anyone can copy the labels, so only objects of the release's namespace count, where it is known. */
  releaseNamespace?: string;
}

export function summarizeClass({ metadata, spec }: IngressClass): ClassSummary {
  const { name, labels = {}, annotations = {} } = metadata;
  return {
    name,
    isDefault: annotations[DEFAULT_CLASS] === 'true',
    isTraefik: spec?.controller === 'traefik.io/ingress-controller',
    helmLabels: Object.fromEntries(HELM_LABELS.flatMap((key) => (labels[key] ? [[key, labels[key]]] : []))),
    releaseNamespace: annotations['meta.helm.sh/release-namespace'],
  };
}

/** Whether a Service or a pod comes from the same Helm release as the class. */
export function isOfRelease(
  { namespace, labels }: Pick<Metadata, 'namespace' | 'labels'>,
  found: ClassSummary,
): boolean {
  const { helmLabels, releaseNamespace = namespace } = found;
  return (
    Object.keys(helmLabels).length > 0 && releaseNamespace === namespace && matches({ matchLabels: helmLabels }, labels)
  );
}
