import { createHash, timingSafeEqual } from 'node:crypto';
import type { AdmissionRequest, Verdict } from '../shared/admission/review.js';
import { parseReview, reviewReply } from '../shared/admission/review.js';
import { messageOf } from '../shared/util/errors.js';
import type { FunctionHost, HttpRequest, HttpResponse } from './http.js';

/** Answers an AdmissionReview. `decide` is told how many ms it has, and must not reject. */
export async function onReview(
  call: HttpRequest,
  host: FunctionHost,
  decide: (request: AdmissionRequest, allowedMs: number) => Promise<Verdict>,
): Promise<HttpResponse> {
  const forbidden = checkSecret(call.url, host);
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
  return { status: 200, body: reviewReply(request, await decide(request, Math.min(seconds, 30) * 800)) };
}

/** The answer for a request that lacks the secret. `serve` asks before it reads the body. */
export function checkSecret(url: string, host: FunctionHost): HttpResponse | undefined {
  const [path = ''] = url.split('?');
  return hasSecret(path, host.secret?.() ?? process.env.PORTLEASE_WEBHOOK_SECRET?.trim())
    ? undefined
    : { status: 403, body: { error: "the path lacks the webhook's secret" } };
}

function hasSecret(path: string, secret: string | undefined): boolean {
  if (!secret) return true;
  // Hashes have one length, so the time that the comparison takes reveals nothing about the secret.
  const hash = (text: string): Buffer => createHash('sha256').update(text).digest();
  return timingSafeEqual(hash(path.slice(path.lastIndexOf('/') + 1)), hash(secret));
}
