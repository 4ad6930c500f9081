import type { ConfigMap } from '../kube/objects.js';
import type { Valid } from '../schemas/validate.js';
import { validate } from '../schemas/validate.js';

export const MDNS_REQUEST_KEY = 'mdns-request.v1.json';

/** A `.local` name. The node that has the first address answers for it. */
export type MdnsRequest = Valid<'mdnsRequest'>;

/** A damaged request counts as none, and the reconciler replaces it. */
export function parseMdnsRequest(configMap: ConfigMap | undefined): MdnsRequest | undefined {
  try {
    return validate('mdnsRequest', JSON.parse(configMap?.data?.[MDNS_REQUEST_KEY] ?? ''), 'a request');
  } catch {
    return undefined;
  }
}
