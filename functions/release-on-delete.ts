import { dispatch } from '../shared/sweep/dispatch.js';
import type { FunctionHost, HttpRequest, HttpResponse } from './http.js';
import { onEvent } from './on-event.js';

/**
 * A Service was deleted: withdraw its forwarding, then free its ports. The event may be late or forged, so the Service
 * is read again, and reconciled if it exists. That makes it the same work as status-sync's.
 */
export function releaseOnDelete(call: HttpRequest, host: FunctionHost): Promise<HttpResponse> {
  return onEvent(call, host, (targets) => dispatch(host.cluster(), targets));
}
