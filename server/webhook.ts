import { X509Certificate } from 'node:crypto';
import type { KubeObject } from '../shared/kube/api.js';
import { pathOf } from '../shared/kube/paths.js';

export const WEBHOOK_PATH = pathOf('MutatingWebhookConfiguration', undefined, 'portlease');

export interface ClientConfig {
  url?: string;
  service?: { namespace: string; name: string; path?: string };
  caBundle?: string;
}

export interface WebhookConfiguration extends KubeObject {
  webhooks: [{ failurePolicy?: string; clientConfig: ClientConfig }];
}

/** The name by which the API server calls the webhook. */
export function hostOf({ url, service }: ClientConfig): string {
  return url ? new URL(url).hostname.replace(/^\[|\]$/g, '') : `${service?.name}.${service?.namespace}.svc`;
}

/** Whatever in base64 PEM text is a certificate. */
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
