import { X509Certificate } from 'node:crypto';
import type { AdmissionregistrationV1WebhookClientConfig as ClientConfig } from '@kubernetes/client-node';
import type { Api } from '../shared/kube/api.js';
import type { WebhookConfiguration } from '../shared/kube/objects.js';
import { pathOf } from '../shared/kube/paths.js';

export const TLS_SECRET = 'portlease-tls';
export const WEBHOOK_PATH = pathOf('MutatingWebhookConfiguration', undefined, 'portlease');
export const CONFIG_WEBHOOK_PATH = pathOf('ValidatingWebhookConfiguration', undefined, 'portlease');

/** Each of portlease's configurations has one webhook. */
export function clientConfigOf({ webhooks }: WebhookConfiguration): ClientConfig {
  return webhooks?.[0]?.clientConfig ?? {};
}

/** The name by which the API server calls the webhook. */
export function hostOf({ url, service }: ClientConfig): string {
  return url ? new URL(url).hostname.replace(/^\[|\]$/g, '') : `${service?.name}.${service?.namespace}.svc`;
}

/** The valid certificates in base64-encoded PEM text. */
export function certificatesIn(base64 = ''): X509Certificate[] {
  const blocks = Buffer.from(base64, 'base64')
    .toString()
    .match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g);
  return (blocks ?? []).flatMap((pem) => {
    try {
      return new X509Certificate(pem);
    } catch {
      return [];
    }
  });
}

/** A JSON Patch, so that portlease manages this one field of `clientConfig` and the rest stays its installer's. */
export async function setClientField(
  api: Api,
  path: string,
  seen: WebhookConfiguration,
  field: string,
  value: string,
): Promise<void> {
  const body = [
    { op: 'replace', path: '/metadata/resourceVersion', value: seen.metadata.resourceVersion },
    { op: 'add', path: `/webhooks/0/clientConfig/${field}`, value },
  ];
  await api.call('PATCH', path, { body, contentType: 'application/json-patch+json' });
}
