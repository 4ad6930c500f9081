import { lookAt } from '../shared/sync/respond.js';
import type { Call, Host, Reply } from './http.js';
import { onEvent } from './on-event.js';

/** A Service changed: bind its leases, set up its forwarding, and show the result. */
export function statusSync(call: Call, host: Host): Promise<Reply> {
  return onEvent(call, host, (subjects) => lookAt(host.cluster(), subjects));
}
