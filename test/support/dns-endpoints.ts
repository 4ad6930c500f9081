import { expect, onTestFinished } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';

const GROUP = 'externaldns.k8s.io';

/** Adds a CRD with the names of external-dns's own until the test ends. No DNS server is behind it. */
export async function installDnsCrd(k) {
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  await k.apply({
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: { name: `dnsendpoints.${GROUP}`, annotations: { 'api-approved.kubernetes.io': 'unapproved, for tests' } },
    spec: {
      group: GROUP,
      scope: 'Namespaced',
      names: { kind: 'DNSEndpoint', plural: 'dnsendpoints' },
      versions: [{ name: 'v1alpha1', served: true, storage: true, schema }],
    },
  });
  onTestFinished(() => k.kubectl(`delete crd dnsendpoints.${GROUP}`));
  await expect.poll(() => k.api.get(pathOf('DNSEndpoint'))).toBeDefined();
}

/** The records of a Service in `default`, as lines of a zone file. */
export async function recordsOf(k, name) {
  const stored = await k.api.get(pathOf('DNSEndpoint', 'default', `${name}-outside`));
  return stored?.spec.endpoints.map(({ dnsName, recordType, targets }) => `${dnsName} ${recordType} ${targets}`);
}
