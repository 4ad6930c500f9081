// What cert-manager has made of the Ingresses that ask it for a certificate. portlease reads no Secret.

import { OUTPUT_SUFFIX, PUBLISHED_LABEL } from '../../shared/annotations/names.js';
import type { Api } from '../../shared/kube/api.js';
import { hasCode } from '../../shared/kube/api-error.js';
import { Cached } from '../../shared/kube/cached.js';
import type { KubeObject } from '../../shared/kube/objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import { isServiceKey, keyOf, splitKey } from '../../shared/kube/service.js';
import { Store } from '../../shared/kube/store.js';
import type { CertificateProblem } from './host-name.js';
import type { Fields } from './routes/fields.js';
import { nameIn, objectsAt } from './routes/fields.js';

/** cert-manager gives a Certificate the name of its Secret, and the labels of its Ingress. */
export const SECRET_SUFFIX = `${OUTPUT_SUFFIX}-tls`;

const MAX_REASON_LENGTH = 300;

interface CertificateSummary {
  host?: string;
  isReady: boolean;
  /** cert-manager's own words. Missing until it has looked at this version of the Certificate. */
  reason?: string;
  hasFailed: boolean;
}

export interface Certificates {
  of(service: ServiceKey): CertificateSummary | undefined;
  unavailable?: 'no-crd' | 'forbidden';
}

export function serviceOfCertificate(certificate: KubeObject): ServiceKey | undefined {
  const key = keyOf(certificate);
  const service = key.slice(0, -SECRET_SUFFIX.length);
  return key.endsWith(SECRET_SUFFIX) && isServiceKey(service) ? service : undefined;
}

function summarize(certificate: KubeObject): CertificateSummary {
  const { generation } = certificate.metadata;
  const condition = (type: string): Fields | undefined =>
    objectsAt(certificate, 'status', 'conditions').find(
      (each) => each.type === type && (each.observedGeneration ?? generation) === generation,
    );
  const ready = condition('Ready');
  // While `Ready` says only that the Secret does not exist, `Issuing` has the issuer's refusal.
  const refusal = [condition('Issuing')].find((each) => each?.status === 'False');
  const reasons = [ready, refusal]
    .filter((each) => each !== undefined)
    .map(({ reason, message }) => [reason, message].filter(Boolean).join(': ').slice(0, MAX_REASON_LENGTH));
  return {
    host: nameIn(objectsAt(certificate, 'spec'), 'dnsNames'),
    isReady: ready?.status === 'True',
    reason: reasons.join('; ') || undefined,
    hasFailed: refusal !== undefined || ready?.reason !== 'DoesNotExist',
  };
}

/** Reads the Certificates of portlease's Ingresses. It makes no call until it is asked. */
export class CertificateSource {
  readonly store: Store<KubeObject, CertificateSummary>;
  private readonly unavailable: Cached<Certificates['unavailable']>;

  constructor(api: Api) {
    this.store = new Store(api, {
      path: pathOf('Certificate'),
      query: { labelSelector: PUBLISHED_LABEL },
      keep: (certificate) => (serviceOfCertificate(certificate) ? summarize(certificate) : undefined),
    });
    this.unavailable = new Cached(api.clock, () => this.store.fresh().then(() => undefined, whyUnavailable));
  }

  async get(): Promise<Certificates> {
    const unavailable = this.store.isLive ? undefined : await this.unavailable.get();
    return { unavailable, of: (service) => this.store.getCached(service + SECRET_SUFFIX) };
  }

  invalidate(): void {
    this.unavailable.invalidate();
  }
}

/** Any other failure leaves the Certificates as they were last seen, since it must not stop every reconcile. */
function whyUnavailable(error: unknown): Certificates['unavailable'] {
  if (hasCode(error, 404)) return 'no-crd';
  return hasCode(error, 403) ? 'forbidden' : undefined;
}

/** Why this name of the Service has no certificate yet. Nothing, once it has. Pure. */
export function certificateProblem(
  service: ServiceKey,
  name: string,
  issuer: string,
  certificates: Certificates | undefined,
): CertificateProblem | undefined {
  if (certificates?.unavailable) return { code: 'no-certificate', name, why: certificates.unavailable };
  const { host, isReady, reason, hasFailed = false } = certificates?.of(service) ?? {};
  if (host === name && isReady) return undefined;
  if (host !== name || !reason) return { code: 'no-certificate', name, why: 'not-made' };
  return { code: 'certificate-not-ready', name, namespace: splitKey(service).namespace, issuer, reason, hasFailed };
}
