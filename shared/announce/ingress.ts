import { PUBLIC_LABEL, PUBLISHED_LABEL } from '../annotations/names.js';
import type { KubeIngress, Service } from '../kube/objects.js';
import type { HostName } from '../model/host-name.js';
import { routed } from '../model/host-name.js';
import { keepsHostName } from '../names/choose.js';
import type { Content, OutputKind, Wanted } from './output.js';

const ENTRY_POINTS = 'traefik.ingress.kubernetes.io/router.entrypoints';

/** The Ingress that sends plain HTTP for a Service's host name to it. */
export const ingress: OutputKind = {
  subject: 'its Ingress',
  apiVersion: 'networking.k8s.io/v1',
  kind: 'Ingress',
  label: PUBLISHED_LABEL,
  isForHostNames: true,
  isAskedFor: (_asked, mayHaveName) => mayHaveName,
  wanted: ({ service, hostName }) => ingressContent(service, hostName),
  whileFrozen: keepRoute,
  namesIn: ({ spec }) => (spec as KubeIngress['spec'])?.rules?.flatMap(({ host }) => host ?? []) ?? [],
};

export function ingressContent({ metadata }: Service, hostName: HostName | undefined): Content | undefined {
  const { name: host, ports, controller, mayBePublic } = routed(hostName) ?? {};
  if (!ports?.http || !controller) return undefined;
  const backend = { service: { name: metadata.name, port: { number: ports.http } } };
  return {
    labels: routeLabels(mayBePublic),
    // A redirect to HTTPS outranks every route on `web`. But on `websecure` it would hide an app's own certificate.
    annotations: { [ENTRY_POINTS]: controller.isTraefik ? (ports.https ? 'web' : 'web,websecure') : null },
    spec: {
      ingressClassName: controller.className,
      rules: [{ host, http: { paths: [{ path: '/', pathType: 'Prefix', backend }] } }],
    },
  };
}

export function routeLabels(mayBePublic?: boolean): Content['labels'] {
  return { [PUBLIC_LABEL]: mayBePublic ? 'true' : null };
}

/** The `whileFrozen` of each output that a host name needs. */
export function keepRoute(service: Service, isOpen: boolean): Wanted {
  return isOpen && keepsHostName(service) ? 'keep' : undefined;
}
