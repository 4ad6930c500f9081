import { PUBLISHED_LABEL, ROUTER } from '../annotations/names.js';
import type { Api } from '../kube/api.js';
import { ignoring } from '../kube/api-error.js';
import type { IngressClass, Service } from '../kube/objects.js';
import { pathOf, servicePath } from '../kube/paths.js';
import { annotationOf, keyOf, statusAddresses } from '../kube/service.js';
import type { IngressController, IngressFault, IngressService } from '../model/host-name.js';
import type { Pool } from '../model/pool.js';
import { matches } from '../model/pool.js';
import { LOAD_BALANCERS } from './list-services.js';
import { isLoadBalancer } from './trim.js';

const DEFAULT_CLASS = 'ingressclass.kubernetes.io/is-default-class';
const HELM_LABELS = ['app.kubernetes.io/name', 'app.kubernetes.io/instance'];

type Settings = NonNullable<Pool['hostNames']>;

/** All that portlease reads from an IngressClass. */
export interface ClassSummary {
  name: string;
  isDefault: boolean;
  isTraefik: boolean;
  helmLabels: Record<string, string>;
  /** Anyone can copy the labels, so only Services of the release's namespace count, where it is known. */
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

export function summarizeIngressService(service: Service): IngressService {
  return {
    key: keyOf(service),
    shown: statusAddresses(service),
    families: service.spec.ipFamilies ?? ['IPv4'],
    asksForRouter: (annotationOf(service, ROUTER)?.toLowerCase() ?? 'false') !== 'false',
  };
}

function classFor({ ingressClass }: Settings, classes: ClassSummary[]): ClassSummary | undefined {
  if (ingressClass) return classes.find(({ name }) => name === ingressClass);
  const [only, second] = classes.length > 1 ? classes.filter(({ isDefault }) => isDefault) : classes;
  return second ? undefined : only;
}

/** Whether this is, by the pool's settings or by its labels, a Service of the pool's ingress controller. */
export function isIngressService(service: Service, settings: Settings, classes: ClassSummary[]): boolean {
  if (settings.ingressService) return keyOf(service) === settings.ingressService;
  const { helmLabels = {}, releaseNamespace = service.metadata.namespace } = classFor(settings, classes) ?? {};
  return (
    Object.keys(helmLabels).length > 0 &&
    releaseNamespace === service.metadata.namespace &&
    matches({ matchLabels: helmLabels }, service.metadata.labels)
  );
}

export async function findController(
  api: Api,
  settings: Settings,
  classes: ClassSummary[],
): Promise<IngressController | IngressFault> {
  const found = classFor(settings, classes);
  if (!found) return { code: 'no-ingress-class', asked: settings.ingressClass, known: classes.map(({ name }) => name) };
  const { name: className, isTraefik } = found;
  const [services, passesTls] = await Promise.all([
    listServicesOf(api, settings, found),
    isTraefik && hasTlsRoutes(api),
  ]);
  if (services.length === 0) return { code: 'no-ingress-service', className, asked: settings.ingressService };
  return { className, isTraefik, passesTls, services };
}

async function listServicesOf(
  api: Api,
  { ingressService }: Settings,
  { helmLabels, releaseNamespace }: ClassSummary,
): Promise<IngressService[]> {
  if (ingressService) {
    const service = await api.get(servicePath(ingressService));
    return service && isLoadBalancer(service) ? [summarizeIngressService(service)] : [];
  }
  // The API server has validated these as labels, so they can't add terms to the selector.
  const labelSelector = Object.entries(helmLabels)
    .map((label) => label.join('='))
    .join();
  const query = { ...LOAD_BALANCERS, labelSelector };
  return labelSelector ? api.list(pathOf('Service', releaseNamespace), { query }, summarizeIngressService) : [];
}

async function hasTlsRoutes(api: Api): Promise<boolean> {
  const query = { labelSelector: PUBLISHED_LABEL, limit: '1' };
  return (await api.get(pathOf('IngressRouteTCP'), { query }).catch(ignoring(403))) !== undefined;
}
