import type { IncomingMessage } from 'node:http';
import readBody from 'raw-body';
import type { HttpResponse } from '../functions/http.js';
import { MAX_BODY_BYTES, TOO_LARGE } from '../functions/http.js';

const BUDGET_MB = 16;
/** An ordinary review or event is smaller than this, and is read even when the budget is used up. */
const SMALL_BYTES = 64 * 1024;

const BUSY: HttpResponse = {
  status: 503,
  body: { error: `the limit of ${BUDGET_MB} MB of request bodies at once is reached: send this again later` },
};

/** Bounds the memory of all the request bodies that are being read or handled. */
export class BodyBudget {
  private used = 0;

  /** Reads the body and handles it, or answers as soon as a limit is passed. express.raw would read to the end first. */
  async handle(request: IncomingMessage, handler: (body: Buffer) => Promise<HttpResponse>): Promise<HttpResponse> {
    let bytes = 0;
    const count = (chunk: Buffer): void => {
      bytes += chunk.length;
      this.used += chunk.length;
      // The error makes raw-body stop and let go of what it has read.
      if (bytes > SMALL_BYTES && this.used > BUDGET_MB * 2 ** 20) request.off('data', count).emit('error', BUSY);
    };
    try {
      const reading = readBody(request, { length: request.headers['content-length'], limit: MAX_BODY_BYTES });
      request.on('data', count).on('error', () => {});
      const body = await reading.catch((error: unknown) => (error === BUSY ? BUSY : TOO_LARGE));
      return Buffer.isBuffer(body) ? await handler(body) : body;
    } finally {
      this.used -= bytes;
      request.off('data', count).resume();
    }
  }
}
