import { reviewConfig } from '../shared/admission/check-config.js';
import { within } from '../shared/util/clock.js';
import { messageOf } from '../shared/util/errors.js';
import { logError } from '../shared/util/log.js';
import type { FunctionHost, HttpRequest, HttpResponse } from './http.js';
import { onReview } from './on-review.js';

/** The validating webhook on portlease's config. A failure of portlease's never denies a change. */
export function checkConfig(call: HttpRequest, host: FunctionHost): Promise<HttpResponse> {
  return onReview(call, host, async (request, allowedMs) => {
    try {
      const cluster = host.cluster();
      const late = (): Promise<never> => Promise.reject(new Error('the Services were not read in time'));
      return await within(cluster.api.clock, allowedMs, reviewConfig(cluster, request), late);
    } catch (error) {
      logError(host.log, error, { review: request.uid });
      return {
        warnings: ['portlease could not tell what this config changes: run portlease doctor', messageOf(error)],
      };
    }
  });
}
