import type { IncomingHttpHeaders } from 'node:http';
import type { Portlease } from '../shared/portlease.js';
import type { Log } from '../shared/util/log.js';

/** A review holds two objects of up to 3 MB each. */
export const MAX_BODY_BYTES = 7 * 1024 * 1024;

export interface HttpRequest {
  /** Path and query. */
  url: string;
  headers: IncomingHttpHeaders;
  body: Buffer;
}

export interface HttpResponse {
  status: number;
  body?: object;
}

/** What `serve` or the Functions Framework gives a function. `cluster` throws when there are no credentials. */
export interface FunctionHost {
  log: Log;
  cluster(): Portlease;
  /** The secret that a review's path must end with, if it is not the one in the environment. */
  secret?(): string | undefined;
}

export type Handler = (call: HttpRequest, host: FunctionHost) => Promise<HttpResponse>;

export const TOO_LARGE: HttpResponse = {
  status: 413,
  body: { error: 'the body is over 7 MB, which no review or event needs' },
};
