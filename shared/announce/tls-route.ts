import { INGRESS_CLASS, PUBLISHED_LABEL } from '../annotations/names.js';
import type { Service } from '../kube/objects.js';
import type { HostName } from '../model/host-name.js';
import { routed } from '../model/host-name.js';
import { keepRoute, routeLabels } from './ingress.js';
import type { Content, OutputKind } from './output.js';

/** Traefik's IngressRouteTCP, which passes TLS for a Service's host name through to it. */
export const tlsRoute: OutputKind = {
  subject: 'its IngressRouteTCP',
  apiVersion: 'traefik.io/v1alpha1',
  kind: 'IngressRouteTCP',
  label: PUBLISHED_LABEL,
  isForHostNames: true,
  noCrd: () => ({ code: 'no-tls-passthrough' }),
  isAskedFor: (_asked, mayHaveName) => mayHaveName,
  wanted: ({ service, hostName }) => tlsRouteContent(service, hostName),
  whileFrozen: keepRoute,
  namesIn: ({ spec }) =>
    (spec as { routes?: { match?: string }[] } | undefined)?.routes?.flatMap(
      ({ match = '' }) => /^HostSNI\(`([^`]+)`\)$/.exec(match)?.[1] ?? [],
    ) ?? [],
};

export function tlsRouteContent({ metadata }: Service, hostName: HostName | undefined): Content | undefined {
  const { name, ports, controller, mayBePublic } = routed(hostName) ?? {};
  if (!ports?.https) return undefined;
  // The name has only letters, digits, dashes and dots, so it can't end the rule's quotes.
  const route = { match: `HostSNI(\`${name}\`)`, services: [{ name: metadata.name, port: ports.https }] };
  return {
    labels: routeLabels(mayBePublic),
    annotations: { [INGRESS_CLASS]: controller?.tlsRouteClass || null },
    spec: { entryPoints: ['websecure'], routes: [route], tls: { passthrough: true } },
  };
}
