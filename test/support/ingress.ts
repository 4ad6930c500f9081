import { expect, onTestFinished } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { keyOf } from '../../shared/kube/service.js';
import { service } from './services.js';

const KINDS = [
  'IngressRoute',
  'IngressRouteTCP',
  'IngressRouteUDP',
  'Middleware',
  'MiddlewareTCP',
  'ServersTransport',
  'ServersTransportTCP',
  'TLSOption',
  'TLSStore',
  'TraefikService',
];
export const HELM_LABELS = { 'app.kubernetes.io/name': 'traefik', 'app.kubernetes.io/instance': 'traefik-kube-system' };

/** Traefik's IngressClass as k3s has it, and its CRDs with no schema, until the test ends. */
export async function installTraefikClass(k) {
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  const items = [
    ...KINDS.map((kind) => ({
      apiVersion: 'apiextensions.k8s.io/v1',
      kind: 'CustomResourceDefinition',
      metadata: { name: `${kind.toLowerCase()}s.traefik.io` },
      spec: {
        group: 'traefik.io',
        scope: 'Namespaced',
        names: { kind, plural: `${kind.toLowerCase()}s` },
        versions: [{ name: 'v1alpha1', served: true, storage: true, schema }],
      },
    })),
    {
      apiVersion: 'networking.k8s.io/v1',
      kind: 'IngressClass',
      metadata: {
        name: 'traefik',
        labels: HELM_LABELS,
        annotations: { 'meta.helm.sh/release-namespace': 'kube-system' },
      },
      spec: { controller: 'traefik.io/ingress-controller' },
    },
  ];
  await k.apply(...items);
  onTestFinished(async () => {
    await k.kubectl('delete ingresses -A --all');
    await k.kubectl('delete -f -', { apiVersion: 'v1', kind: 'List', items });
  });
  await expect.poll(() => k.api.get(pathOf('IngressRouteTCP'))).toBeDefined();
}

export function traefikService(annotations = undefined) {
  const ports = [
    { name: 'web', port: 80, targetPort: 8000, protocol: 'TCP' },
    { name: 'websecure', port: 443, targetPort: 8443, protocol: 'TCP' },
  ];
  return service('traefik', ports, { namespace: 'kube-system', labels: HELM_LABELS, annotations });
}

/** An Ingress that someone else wrote. */
export function ingressClaiming(name, host) {
  const backend = { service: { name, port: { number: 80 } } };
  const rules = [{ host, http: { paths: [{ path: '/', pathType: 'Prefix', backend }] } }];
  return {
    apiVersion: 'networking.k8s.io/v1',
    kind: 'Ingress',
    metadata: { name, namespace: 'default' },
    spec: { rules },
  };
}

/** Each route in the cluster, as `namespace/name host`. */
export async function routes(k) {
  const [plain, tls] = await Promise.all(['Ingress', 'IngressRouteTCP'].map((kind) => k.api.list(pathOf(kind))));
  return [...plain, ...tls].map(
    (route) => `${keyOf(route)} ${route.spec.rules?.[0].host ?? route.spec.routes[0].match}`,
  );
}

export const asking = (host, more = {}) => ({ annotations: { 'portlease.dev/host': host, ...more } });
