import { lookAt } from '../shared/sync/respond.js';
import type { Call, Host, Reply } from './http.js';
import { onEvent } from './on-event.js';

/**
 * A Service was deleted: withdraw its forwarding, then free its ports. The event may be late or forged, so the Service
 * is read afresh, and one that is there is synced instead. That makes it the same work as status-sync's.
 */
export function releaseOnDelete(call: Call, host: Host): Promise<Reply> {
  return onEvent(call, host, (subjects) => lookAt(host.cluster(), subjects));
}
