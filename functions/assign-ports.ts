import { createHash, timingSafeEqual } from 'node:crypto';
import { type Admission, admit } from '../shared/admission/admit.js';
import { type AdmissionRequest, parseReview, reviewReply } from '../shared/admission/review.js';
import type { Cluster } from '../shared/cluster.js';
import { messageOf } from '../shared/errors.js';
import type { FunctionHost, HttpRequest, HttpResponse } from './http.js';

/** The mutating webhook: chooses a Service's ports and reserves them, or refuses it. */
export async function assignPorts(call: HttpRequest, host: FunctionHost): Promise<HttpResponse> {
  const [path = '', query] = call.url.split('?');
  if (!hasSecret(path)) return { status: 403, body: { error: "the path lacks the webhook's secret" } };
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

/** Its own failure never denies a request: status-sync assigns the ports later. */
async function admitInTime(request: AdmissionRequest, host: FunctionHost, allowedMs: number): Promise<Admission> {
  const began = performance.now();
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise<never>((_, reject) => {
    timer = setTimeout(() => reject(new Error('the ledger was not reached in time')), allowedMs);
  });
  let admission: Admission;
  let meter: Cluster['meter'];
  try {
    const cluster = host.cluster();
    meter = cluster.meter;
    admission = await Promise.race([admit(cluster, request, Date.now() + allowedMs), late]);
  } catch (error) {
    host.log.error({ review: request.uid }, messageOf(error));
    admission = {
      result: 'deferred',
      warnings: ['portlease could not assign ports now, and will when it can', messageOf(error)],
    };
  } finally {
    clearTimeout(timer);
  }
  meter?.admission(admission.result, (performance.now() - began) / 1000);
  return admission;
}

function hasSecret(path: string): boolean {
  const secret = process.env.PORTLEASE_WEBHOOK_SECRET?.trim();
  if (!secret) return true;
  // Hashes have one length, so the comparison's time tells nothing of the secret's.
  const hash = (text: string): Buffer => createHash('sha256').update(text).digest();
  return timingSafeEqual(hash(path.slice(path.lastIndexOf('/') + 1)), hash(secret));
}
