import { dispatch } from '../shared/sweep/dispatch.js';
import type { FunctionHost, HttpRequest, HttpResponse } from './http.js';
import { onEvent } from './on-event.js';

/** A Service changed: bind its leases, set up its forwarding, and show the result. */
export function statusSync(call: HttpRequest, host: FunctionHost): Promise<HttpResponse> {
  return onEvent(call, host, (targets) => dispatch(host.cluster(), targets));
}
