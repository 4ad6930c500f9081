import { expect, test } from 'vitest';
import { parseConfig } from '../../shared/config/parse.js';

const parsed = (keys) =>
  parseConfig(JSON.stringify({ pools: [{ hostNames: { namespaces: '*', ...keys } }] })).pools[0].hostNames;
const annotating = (key, value = 'x') => ({ routeAnnotations: { [key]: value } });

test.each([
  [annotating('kubernetes.io/ingress.class'), 'set hostNames.ingressClass'],
  [annotating('traefik.ingress.kubernetes.io/router.entryPoints'), 'portlease sets'],
  [annotating(' Cert-Manager.io/cluster-issuer '), 'set hostNames.clusterIssuer'],
  [annotating('portlease.dev/host'), 'put it on a Service'],
  [annotating('a,b'), "is not an annotation's key"],
  [annotating('a/b/c'), "is not an annotation's key"],
  [annotating('a', 'x'.repeat(4096)), '4096 characters'],
  [annotating('a', ['x']), 'routeAnnotations'],
  [{ clusterIssuer: 'lets encrypt' }, "is not a ClusterIssuer's name"],
  [
    { gateway: 'a/b', clusterIssuer: 'x' },
    "the certificate is the listener's: put cert-manager.io/cluster-issuer on the Gateway",
  ],
  [{ gateway: 'a/b', ...annotating('a') }, 'a Gateway ignores the annotations of a route: attach a login'],
])('%j is refused', (keys, message) => {
  expect(() => parsed(keys)).toThrow(message);
});

test('a value that YAML reads as no string is text, and an empty map is none', () => {
  expect(parsed({ routeAnnotations: { a: true, b: 10 } }).routeAnnotations).toEqual({ a: 'true', b: '10' });
  expect(parsed({ routeAnnotations: {}, gateway: 'a/b' }).routeAnnotations).toBeUndefined();
});
