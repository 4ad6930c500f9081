import type { Agent, IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import { request as httpRequest } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { createInterface } from 'node:readline';
import type { V1Status } from '@kubernetes/client-node';
import { systemClock } from '../util/clock.js';
import { messageOf } from '../util/errors.js';
import { ApiError, ReplyTooLarge } from './api-error.js';
import { Cached } from './cached.js';
import { ServerClock } from './server-clock.js';

export const FIELD_MANAGER = 'portlease';

export interface RequestOptions {
  query?: Record<string, string | undefined>;
  body?: unknown;
  contentType?: string;
  accept?: string;
  /** The user to impersonate. */
  as?: string;
  /** How long the server may stay silent. */
  timeoutMs?: number;
  maxBytes?: number;
  signal?: AbortSignal;
  /** Called with each warning of the API server or a webhook, as kubectl would print it. */
  onWarning?(text: string): void;
}

/** Single requests to the API server. Any answer but a success is thrown as an `ApiError`. */
export interface Transport {
  /** The kubeconfig context's namespace, which kubectl would apply a manifest to. */
  readonly defaultNamespace: string;
  readonly serverClock: ServerClock;
  request(method: string, path: string, options: RequestOptions): Promise<unknown>;
  /** The JSON values of a reply that has one on each line, as a watch has. */
  stream(path: string, options: RequestOptions): AsyncIterable<unknown>;
}

/** The transport over one keep-alive agent. client-node's own has no timeout and opens a connection for each call. */
export class HttpTransport implements Transport {
  readonly defaultNamespace: string;
  readonly serverClock = new ServerClock(systemClock);
  private readonly signature: Cached<Signature>;

  constructor(
    private readonly credentials: Credentials,
    maxConnections = Number.POSITIVE_INFINITY,
  ) {
    this.defaultNamespace = credentials.namespace ?? 'default';
    const sign = async (): Promise<Signature> => {
      const signature = await credentials.sign();
      signature.agent.maxSockets = maxConnections;
      return signature;
    };
    this.signature = new Cached(systemClock, sign, undefined, 30_000);
  }

  async request(method: string, path: string, options: RequestOptions): Promise<unknown> {
    return JSON.parse(await this.read(await this.open(method, path, options), options.maxBytes));
  }

  async *stream(path: string, options: RequestOptions): AsyncIterable<unknown> {
    const input = await this.open('GET', path, options);
    try {
      for await (const line of createInterface({ input })) if (line) yield JSON.parse(line);
    } finally {
      input.on('error', () => {}).destroy();
    }
  }

  /** One request, up to the start of a successful reply. */
  async open(method: string, path: string, options: RequestOptions): Promise<IncomingMessage> {
    const signed = await this.signature.get();
    const sentAt = systemClock.now();
    const response = await this.send(method, path, options, signed).catch((error: Error) => error);
    if (response instanceof Error) {
      // Or calls to a silent server would wait in line, each for its own timeout.
      signed.agent.maxSockets = Number.POSITIVE_INFINITY;
      // An error that is made here has the caller in its stack. The socket's own error does not.
      throw this.unanswered(response);
    }
    this.serverClock.follow(response.headers.date, sentAt);
    if (options.onWarning) for (const text of warningsIn(response)) options.onWarning(text);
    const code = response.statusCode ?? 0;
    if (code >= 200 && code < 300) return response;
    if (code === 401) this.signature.invalidate();
    const { message, details } = parseStatus(await this.read(response));
    // etcd's refusal of a large object comes as a 500, which would be retried for ever.
    const isTooLarge = code === 500 && /request is too large|larger than max/.test(message ?? '');
    throw new ApiError(isTooLarge ? 413 : code, message || `HTTP ${code}`, {
      retryAfterMs: (Number(response.headers['retry-after']) || 0) * 1000,
      causes: details?.causes,
    });
  }

  private send(method: string, path: string, options: RequestOptions, signed: Signature): Promise<IncomingMessage> {
    const url = new URL(this.credentials.server.href.replace(/\/$/, '') + path);
    for (const [key, value] of Object.entries(options.query ?? {})) if (value) url.searchParams.set(key, value);
    const body = options.body === undefined ? undefined : Buffer.from(JSON.stringify(options.body));
    const headers = {
      ...signed.headers,
      // The API server takes the field manager's name from the user agent.
      'user-agent': FIELD_MANAGER,
      accept: options.accept ?? 'application/json',
      ...(body && { 'content-type': options.contentType ?? 'application/json', 'content-length': body.length }),
      ...(options.as && { 'impersonate-user': options.as }),
    };
    const timeout = options.timeoutMs ?? 15_000;
    return new Promise((resolve, reject) => {
      const request = (url.protocol === 'http:' ? httpRequest : httpsRequest)(
        url,
        { method, agent: signed.agent, headers, timeout, signal: options.signal },
        resolve,
      );
      request.on('timeout', () => request.destroy(new Error(`silent for ${timeout / 1000} s`)));
      request.on('error', reject);
      request.end(body);
    });
  }

  private read(response: IncomingMessage, maxBytes = Number.POSITIVE_INFINITY): Promise<string> {
    return new Promise((resolve, reject) => {
      const chunks: Buffer[] = [];
      let bytes = 0;
      response.on('data', (chunk: Buffer) => {
        chunks.push(chunk);
        bytes += chunk.length;
        if (bytes <= maxBytes) return;
        reject(new ReplyTooLarge());
        response.destroy();
      });
      response.on('end', () => resolve(Buffer.concat(chunks).toString()));
      response.on('error', (error) => reject(this.unanswered(error)));
    });
  }

  private unanswered(cause: NodeJS.ErrnoException): ApiError {
    const { origin } = this.credentials.server;
    return new ApiError(0, `no answer from the API server at ${origin}: ${messageOf(cause) || cause.code}`);
  }
}

/** Each `Warning` header has the form `299 - "text"`, with backslashes as escapes. */
function warningsIn({ headersDistinct }: IncomingMessage): string[] {
  return (headersDistinct.warning ?? []).map((header) => header.replace(/^[^"]*"|"$/g, '').replace(/\\(.)/g, '$1'));
}

/** A proxy in front of the API server may answer in plain text. */
function parseStatus(text: string): V1Status {
  try {
    return JSON.parse(text) as V1Status;
  } catch {
    return { message: text.slice(0, 200).trim() };
  }
}

export interface Signature {
  agent: Agent;
  headers: OutgoingHttpHeaders;
}

/** Where the API server is, and how to sign a request to it. */
export interface Credentials {
  server: URL;
  /** The context's namespace, which kubectl would apply a manifest to. */
  namespace?: string;
  sign(): Promise<Signature>;
}
