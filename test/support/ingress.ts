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

/** A CRD with no schema. */
export function crdOf(group, version, kind) {
  const plural = `${kind.toLowerCase()}${kind.endsWith('s') ? 'es' : 's'}`.replace(/([ct])ys$/, '$1ies');
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  const isGatewayApi = group.endsWith('.k8s.io');
  const annotations = isGatewayApi ? { 'api-approved.kubernetes.io': 'unapproved, made for a test' } : undefined;
  return {
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: { name: `${plural}.${group}`, annotations },
    spec: {
      group,
      scope: kind.endsWith('Class') ? 'Cluster' : 'Namespaced',
      names: { kind, plural },
      versions: [
        { name: version, served: true, storage: true, schema, subresources: isGatewayApi ? { status: {} } : undefined },
      ],
    },
  };
}

/** Applies these objects until the test ends. */
export async function applyForTest(k, ...items) {
  await k.apply(...items);
  onTestFinished(() => k.kubectl('delete --ignore-not-found -f -', { apiVersion: 'v1', kind: 'List', items }));
  for (const { kind, metadata } of items)
    if (kind === 'CustomResourceDefinition') await k.kubectl(`wait --for=condition=Established crd/${metadata.name}`);
}

export const ROUTE_KINDS = ['Ingress', 'HTTPRoute', 'GRPCRoute', 'TLSRoute', 'IngressRoute', 'IngressRouteTCP'];

/** A route of any kind that someone else wrote, from a host to port 80 of a Service. */
export function routeOf(kind, key, host, backend) {
  const [namespace, name] = key.split('/');
  const about = { kind, metadata: { name, namespace } };
  const services = [{ name: backend, port: 80 }];
  if (kind.startsWith('IngressRoute')) {
    const match = `Host${kind.endsWith('TCP') ? 'SNI' : ''}(\`${host}\`)`;
    return { apiVersion: 'traefik.io/v1alpha1', ...about, spec: { routes: [{ match, services }] } };
  }
  if (kind !== 'Ingress')
    return {
      apiVersion: 'gateway.networking.k8s.io/v1',
      ...about,
      spec: { hostnames: [host], rules: [{ backendRefs: services }] },
    };
  const paths = [{ path: '/', pathType: 'Prefix', backend: { service: { name: backend, port: { number: 80 } } } }];
  return { apiVersion: 'networking.k8s.io/v1', ...about, spec: { rules: [{ host, http: { paths } }] } };
}

/** Traefik's IngressClass as k3s has it, and its CRDs with no schema. */
export async function applyTraefikClass(k) {
  const items = [
    ...KINDS.map((kind) => crdOf('traefik.io', 'v1alpha1', kind)),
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
  await expect.poll(() => k.api.get(pathOf('IngressRouteTCP'))).toBeDefined();
  return items;
}

/** The same, until the test ends. */
export async function installTraefikClass(k) {
  const items = await applyTraefikClass(k);
  onTestFinished(async () => {
    await k.kubectl('delete ingresses -A --all');
    await k.kubectl('delete -f -', { apiVersion: 'v1', kind: 'List', items });
  });
}

export function traefikService(annotations = undefined, spec = {}) {
  const ports = [
    { name: 'web', port: 80, targetPort: 8000, protocol: 'TCP' },
    { name: 'websecure', port: 443, targetPort: 8443, protocol: 'TCP' },
  ];
  return service('traefik', ports, { namespace: 'kube-system', labels: HELM_LABELS, annotations, ...spec });
}

/** An Ingress that someone else wrote. */
export function ingressClaiming(name, host) {
  return routeOf('Ingress', `default/${name}`, host, name);
}

/** Each route in the cluster, as `namespace/name host`. */
export async function routes(k) {
  const [plain, tls] = await Promise.all(['Ingress', 'IngressRouteTCP'].map((kind) => k.api.list(pathOf(kind))));
  return [...plain, ...tls].map(
    (route) => `${keyOf(route)} ${route.spec.rules?.[0].host ?? route.spec.routes[0].match}`,
  );
}

export const asking = (host, more = {}) => ({ annotations: { 'portlease.dev/host': host, ...more } });

/** What the controller does once it has taken portlease's Ingress for a Service in `default`. */
export async function takeRoute(k, name) {
  const path = `${pathOf('Ingress', 'default', `${name}-outside`)}/status`;
  const body = { status: { loadBalancer: { ingress: [{ ip: '192.0.2.10' }] } } };
  await expect
    .poll(() => k.api.call('PATCH', path, { body, contentType: 'application/merge-patch+json' }))
    .toBeDefined();
}
