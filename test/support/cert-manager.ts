// A stand-in for cert-manager, which can't be run here. It signs with a CA of the test's own.

import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { onTestFinished } from 'vitest';
import { pathOf } from '../../shared/kube/paths.js';
import { applyForTest, crdOf, routeOf } from './ingress.js';
import { succeed } from './processes.js';

const API_VERSION = 'cert-manager.io/v1';
export const REFUSAL = 'the ACME server refuses this name';

/** The route with which cert-manager answers an HTTP-01 challenge. */
export function challengeRoute(kind, namespace, host, path = '/.well-known/acme-challenge/to-ken_1') {
  const route = routeOf(kind, `${namespace}/cm-acme-http-solver`, host, 'solver');
  route.metadata.labels = { 'acme.cert-manager.io/http01-solver': 'true' };
  const [rule] = route.spec.rules;
  if (kind === 'Ingress') Object.assign(rule.http.paths[0], { path, pathType: 'ImplementationSpecific' });
  else rule.matches = [{ path: { type: 'Exact', value: path } }];
  return route;
}

/**
 * Runs until the test ends, with the ClusterIssuers `works` and `fails`. `onChallenge` is called while the challenge's
 * route is there, with its host and path.
 */
export async function startCertManager(k, onChallenge = async (_host, _path) => {}) {
  const issuers = crdOf('cert-manager.io', 'v1', 'ClusterIssuer');
  issuers.spec.scope = 'Cluster';
  await applyForTest(k, crdOf('cert-manager.io', 'v1', 'Certificate'), issuers);
  await k.apply(
    ...['works', 'fails'].map((name) => ({ apiVersion: API_VERSION, kind: 'ClusterIssuer', metadata: { name } })),
  );
  const manager = new CertManager(k, onChallenge);
  await manager.makeCa();
  let isRunning = true;
  const running = (async () => {
    for (; isRunning; await sleep(200)) await manager.reconcile();
  })();
  onTestFinished(async () => {
    isRunning = false;
    await running;
    await k.kubectl('delete secrets -A -l controller.cert-manager.io/fao');
  });
  return manager;
}

class CertManager {
  /** The host of each certificate that it has signed. */
  issued = [];
  isDue = false;

  constructor(
    public k,
    public onChallenge,
  ) {}

  async makeCa() {
    this.caFiles = ['ca.key', 'ca.crt'].map((name) => this.k.file(name, ''));
    this.ca = (await this.newPair(this.caFiles, 'Test CA')).cert;
  }

  async newPair([keyFile, certFile], commonName, ...flags) {
    const request = 'openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2'.split(' ');
    await succeed([...request, '-keyout', keyFile, '-out', certFile, '-subj', `/CN=${commonName}`, ...flags]);
    return { key: readFileSync(keyFile, 'utf8'), cert: readFileSync(certFile, 'utf8') };
  }

  /** The next pass issues each certificate again. It stays ready meanwhile. */
  renew() {
    this.isDue = true;
  }

  async reconcile() {
    const { api } = this.k;
    const { isDue } = this;
    this.isDue = false;
    const ingresses = (await api.list(pathOf('Ingress'))).filter(
      ({ metadata, spec }) => metadata.annotations?.['cert-manager.io/cluster-issuer'] && spec.tls,
    );
    // The garbage collector's part, since a control plane alone has none.
    for (const { metadata } of await api.list(pathOf('Certificate')))
      if (!ingresses.some((each) => each.metadata.uid === metadata.ownerReferences[0].uid))
        await api.delete(pathOf('Certificate', metadata.namespace, metadata.name));
    for (const ingress of ingresses) await this.certify(ingress, isDue);
  }

  async certify(ingress, isDue) {
    const { namespace, annotations } = ingress.metadata;
    const [{ secretName, hosts }] = ingress.spec.tls;
    const [host, issuer] = [hosts[0], annotations['cert-manager.io/cluster-issuer']];
    const secretPath = pathOf('Secret', namespace, secretName);
    const isValid = (await this.k.api.get(secretPath))?.metadata.annotations['cert-manager.io/alt-names'] === host;
    const ready = isValid
      ? { type: 'Ready', status: 'True', reason: 'Ready' }
      : { type: 'Ready', status: 'False', reason: 'DoesNotExist', message: 'the Secret is missing' };
    const failure = { type: 'Issuing', status: 'False', reason: 'Failed', message: REFUSAL };
    await this.writeCertificate(ingress, issuer === 'works' || isValid ? [ready] : [ready, failure]);
    if (issuer !== 'works' || (isValid && !isDue)) return;

    const route = challengeRoute('Ingress', namespace, host);
    await this.k.apply(route);
    await this.onChallenge(host, route.spec.rules[0].http.paths[0].path);
    await this.k.kubectl('delete -f -', route);
    const [caKey, caCert] = this.caFiles;
    const { key, cert } = await this.newPair(
      ['leaf.key', 'leaf.crt'].map((name) => this.k.file(name, '')),
      host,
      ...[
        '-CA',
        caCert,
        '-CAkey',
        caKey,
        '-addext',
        `subjectAltName=DNS:${host}`,
        '-addext',
        'basicConstraints=CA:false',
      ],
    );
    const marks = {
      labels: { 'controller.cert-manager.io/fao': 'true' },
      annotations: { 'cert-manager.io/alt-names': host },
    };
    await this.k.api.apply(secretPath, {
      apiVersion: 'v1',
      kind: 'Secret',
      metadata: { name: secretName, namespace, ...marks },
      type: 'kubernetes.io/tls',
      data: { 'tls.key': btoa(key), 'tls.crt': btoa(cert) },
    });
    this.issued.push(host);
  }

  writeCertificate({ metadata: { namespace, name, uid, labels }, spec }, conditions) {
    const [{ secretName, hosts }] = spec.tls;
    const ownerReferences = [{ apiVersion: 'networking.k8s.io/v1', kind: 'Ingress', name, uid }];
    return this.k.api.apply(pathOf('Certificate', namespace, secretName), {
      apiVersion: API_VERSION,
      kind: 'Certificate',
      metadata: { name: secretName, namespace, labels, ownerReferences },
      spec: { secretName, dnsNames: hosts },
      status: { conditions },
    });
  }
}
