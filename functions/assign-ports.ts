import { createHash, timingSafeEqual } from 'node:crypto';
import { admit } from '../shared/admission/admit.js';
import { isProbe, probeVerdict } from '../shared/admission/probe.js';
import type { Verdict } from '../shared/admission/review.js';
import { type AdmissionRequest, parseReview, reviewReply } from '../shared/admission/review.js';
import { within } from '../shared/clock.js';
import type { Cluster } from '../shared/cluster.js';
import { messageOf } from '../shared/errors.js';
import { logError } from '../shared/log.js';
import type { FunctionHost, HttpRequest, HttpResponse } from './http.js';

/** The mutating webhook: chooses a Service's ports and reserves them, or refuses it. */
export async function assignPorts(call: HttpRequest, host: FunctionHost): Promise<HttpResponse> {
  const forbidden = checkSecret(call.url);
  if (forbidden) return forbidden;
  const [, query] = call.url.split('?');
  let request: AdmissionRequest;
  try {
    request = parseReview(call.body);
  } catch (error) {
    return { status: 400, body: { error: messageOf(error) } };
  }
  // The API server says how long it will wait. A fifth of that is left for the way back.
  const seconds = Number.parseInt(new URLSearchParams(query).get('timeout') ?? '', 10) || 10;
  return { status: 200, body: reviewReply(request, await admitInTime(request, host, Math.min(seconds, 30) * 800)) };
}

/** A failure of portlease's never denies a request: the reconciler assigns the ports later. */
async function admitInTime(request: AdmissionRequest, host: FunctionHost, allowedMs: number): Promise<Verdict> {
  const began = performance.now();
  const seconds = (): number => (performance.now() - began) / 1000;
  let meter: Cluster['meter'];
  try {
    const cluster = host.cluster();
    const { clock } = cluster;
    meter = cluster.meter;
    const late = (): Promise<never> => Promise.reject(new Error('the ledger was not reached in time'));
    const admission = await within(
      clock,
      allowedMs,
      cluster.queue.yieldTo(admit(cluster, request, clock.now() + allowedMs)),
      late,
    );
    meter?.admission(admission.result, seconds());
    return isProbe(request) ? probeVerdict() : admission;
  } catch (error) {
    logError(host.log, error, { review: request.uid });
    meter?.admission('deferred', seconds());
    if (isProbe(request)) return probeVerdict(messageOf(error));
    return { warnings: ['portlease could not assign ports now, and will when it can', messageOf(error)] };
  }
}

/** The answer for a request that lacks the secret. `serve` asks before it reads the body. */
export function checkSecret(url: string): HttpResponse | undefined {
  const [path = ''] = url.split('?');
  return hasSecret(path) ? undefined : { status: 403, body: { error: "the path lacks the webhook's secret" } };
}

function hasSecret(path: string): boolean {
  const secret = process.env.PORTLEASE_WEBHOOK_SECRET?.trim();
  if (!secret) return true;
  // Hashes have one length, so the time that the comparison takes reveals nothing about the secret.
  const hash = (text: string): Buffer => createHash('sha256').update(text).digest();
  return timingSafeEqual(hash(path.slice(path.lastIndexOf('/') + 1)), hash(secret));
}
