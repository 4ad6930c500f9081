import type { Admission } from '../shared/admission/admit.js';
import { admit } from '../shared/admission/admit.js';
import { isLarge, reviewOf } from '../shared/admission/candidate.js';
import { isProbe, probeVerdict } from '../shared/admission/probe.js';
import type { AdmissionRequest, Verdict } from '../shared/admission/review.js';
import type { Portlease } from '../shared/portlease.js';
import { within } from '../shared/util/clock.js';
import { messageOf } from '../shared/util/errors.js';
import { logError } from '../shared/util/log.js';
import type { FunctionHost, HttpRequest, HttpResponse } from './http.js';
import { onReview } from './on-review.js';

/** The mutating webhook: chooses a Service's ports and reserves them, or refuses it. */
export function assignPorts(call: HttpRequest, host: FunctionHost): Promise<HttpResponse> {
  return onReview(call, host, (request, allowedMs) => admitInTime(request, host, allowedMs));
}

/** A failure of portlease's never denies a request: the reconciler assigns the ports later. */
async function admitInTime(request: AdmissionRequest, host: FunctionHost, allowedMs: number): Promise<Verdict> {
  const began = performance.now();
  const seconds = (): number => (performance.now() - began) / 1000;
  let meter: Portlease['meter'];
  try {
    const cluster = host.cluster();
    const { clock } = cluster.api;
    meter = cluster.meter;
    const late = (): Promise<never> => Promise.reject(new Error('the ledger was not reached in time'));
    const deadline = clock.now() + allowedMs;
    const review = reviewOf(request);
    // A request that has waited past its deadline has had its answer, so it costs nothing more.
    const work = (): Promise<Admission> => (clock.now() < deadline ? admit(cluster, review, deadline) : late());
    const inTurn = cluster.queue.review(request.namespace ?? '', work, isLarge(review));
    const admission = await within(clock, allowedMs, inTurn, late);
    meter?.admission(admission.result, seconds());
    return isProbe(request) ? probeVerdict() : admission;
  } catch (error) {
    logError(host.log, error, { review: request.uid });
    meter?.admission('deferred', seconds());
    if (isProbe(request)) return probeVerdict(messageOf(error));
    return { warnings: ['portlease could not assign ports now, and will when it can', messageOf(error)] };
  }
}
