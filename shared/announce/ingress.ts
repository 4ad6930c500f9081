import { keepsHostName } from '../allocator/host-name.js';
import { PUBLISHED_LABEL } from '../annotations/names.js';
import type { KubeIngress, Service } from '../kube/objects.js';
import type { HostName } from '../model/host-name.js';
import { routed } from '../model/host-name.js';
import type { Content, OutputKind, Wanted } from './output.js';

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
  const { name: host, ports, controller } = routed(hostName) ?? {};
  if (!ports?.http || !controller) return undefined;
  const backend = { service: { name: metadata.name, port: { number: ports.http } } };
  return {
    // On all entry points, Traefik would answer HTTPS for the name itself, with its default certificate.
    annotations: controller.isTraefik ? { 'traefik.ingress.kubernetes.io/router.entrypoints': 'web' } : undefined,
    spec: {
      ingressClassName: controller.className,
      rules: [{ host, http: { paths: [{ path: '/', pathType: 'Prefix', backend }] } }],
    },
  };
}

/** The `whileFrozen` of each output that a host name needs. */
export function keepRoute(service: Service, isOpen: boolean): Wanted {
  return isOpen && keepsHostName(service) ? 'keep' : undefined;
}
