import { sweepOnce } from '../shared/sweep/dispatch.js';
import type { FunctionHost, HttpRequest, HttpResponse } from './http.js';
import { retriable } from './on-event.js';

/** A scheduler called, with any body: repair all drift. */
export function sweep(call: HttpRequest, host: FunctionHost): Promise<HttpResponse> {
  return retriable(call, host, async () => {
    const { repairs, pending } = await sweepOnce(host.cluster().sweeper);
    return { repairs: repairs.length, pending: pending.length };
  });
}
