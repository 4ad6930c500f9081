// This folder serves the page of what is on the cluster. Its caches are filled by watches, so a request costs no API call.

import type { IncomingMessage, RequestListener } from 'node:http';
import { isIP } from 'node:net';
import { Cached } from '../../shared/kube/cached.js';
import { systemClock } from '../../shared/util/clock.js';
import { digest } from '../../shared/util/digest.js';
import { logError } from '../../shared/util/log.js';
import type { Listening } from '../listen.js';
import { listen } from '../listen.js';
import type { Watches } from '../watches.js';
import { CONTENT_SECURITY_POLICY, renderPage } from './render.js';
import type { SourceParts } from './source.js';
import { PageSource } from './source.js';

/** However many browsers are open, each document is made at most this often. */
const MAX_AGE_MS = 500;

const HEADERS = {
  'Cache-Control': 'no-cache',
  'Content-Security-Policy': CONTENT_SECURITY_POLICY,
  'Cross-Origin-Resource-Policy': 'same-origin',
  'Referrer-Policy': 'no-referrer',
  'X-Content-Type-Options': 'nosniff',
};

interface Reply {
  status: number;
  body: string;
  headers: { 'Content-Type': string; ETag?: string; Allow?: string };
}

/** Listens, and follows the cluster until `signal` aborts. `watches` must be running. */
export async function servePage(
  parts: SourceParts,
  watches: Watches,
  at: { port: number; host?: string },
  signal: AbortSignal,
): Promise<Listening> {
  const source = new PageSource(parts, watches);
  const listening = await listen(listenerFor(source, parts), at, undefined, '--page-port');
  void source.run(signal);
  return listening;
}

function listenerFor(source: PageSource, { log }: SourceParts): RequestListener {
  const document = (type: string, write: () => string): Cached<Reply> => {
    const make = async (): Promise<Reply> => {
      const body = write();
      return {
        status: 200,
        body,
        headers: { 'Content-Type': `${type}; charset=utf-8`, ETag: `"${digest(body, 20)}"` },
      };
    };
    return new Cached(systemClock, make, undefined, MAX_AGE_MS);
  };
  const documents = new Map([
    ['/', document('text/html', () => renderPage(source.listing()))],
    ['/services.json', document('application/json', () => `${JSON.stringify(source.listing())}\n`)],
  ]);
  const replyTo = async (request: IncomingMessage): Promise<Reply> => {
    if (!isOwnHost(request.headers.host ?? '', source.ownName))
      return refusal(421, 'This page answers only for its own name or an IP address.');
    if (request.method !== 'GET' && request.method !== 'HEAD') return refusal(405, 'This page is read-only.');
    const [path = ''] = (request.url ?? '').split('?');
    return documents.get(path)?.get() ?? refusal(404, 'This port has only / and /services.json.');
  };

  return async (request, response) => {
    const { status, body, headers } = await replyTo(request).catch((error: unknown) => {
      logError(log, error);
      return refusal(500, "The page could not be made. See portlease's log.");
    });
    if (headers.ETag && request.headers['if-none-match'] === headers.ETag)
      response.writeHead(304, { ...HEADERS, ...headers }).end();
    else response.writeHead(status, { ...HEADERS, ...headers, 'Content-Length': Buffer.byteLength(body) }).end(body);
  };
}

function refusal(status: number, sentence: string): Reply {
  return {
    status,
    body: `${sentence}\n`,
    headers: { 'Content-Type': 'text/plain; charset=utf-8', Allow: 'GET, HEAD' },
  };
}

/** Any web site could otherwise point a name of its own at this address, and read the page through a visitor's browser. */
function isOwnHost(header: string, ownName: string | undefined): boolean {
  const host = header.toLowerCase().replace(/\.?(:\d+)?$/, '');
  return isIP(host.replace(/^\[(.*)\]$/, '$1')) !== 0 || host === 'localhost' || host === ownName;
}
