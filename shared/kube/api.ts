import { request as httpRequest, type IncomingMessage } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../errors.js';
import { ApiError, ignoring, isRetryable } from './api-error.js';
import { Cached } from './cached.js';
import type { Credentials } from './credentials.js';
import type { Metadata } from './service.js';
import { FIELD_MANAGER } from './service.js';

export interface KubeObject {
  apiVersion?: string;
  kind?: string;
  metadata: Metadata;
}

export interface CallOptions {
  query?: Record<string, string | undefined>;
  body?: unknown;
  contentType?: string;
  accept?: string;
  /** How long the server may stay silent. */
  timeoutMs?: number;
  attempts?: number;
  signal?: AbortSignal;
}

interface Page<T> {
  metadata: { continue?: string };
  items: T[] | null;
}

export const METADATA_ONLY = 'application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1';
export const METADATA_LIST = 'application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1';

/** The object's identity, as the condition of a write. Without a real version the write would be unconditional. */
function preconditions({ metadata }: KubeObject): { uid?: string; resourceVersion: string } {
  const { name, uid, resourceVersion } = metadata;
  if (!resourceVersion || resourceVersion === '0')
    throw new Error(`refusing to write ${name} without a resourceVersion`);
  return { uid, resourceVersion };
}

/** The Kubernetes API over one keep-alive agent, with timeouts and retries. */
export class Api {
  private readonly signature: Cached<Awaited<ReturnType<Credentials['sign']>>>;

  constructor(
    readonly credentials: Credentials,
    private readonly actAs?: string,
  ) {
    this.signature = new Cached(30_000, () => credentials.sign());
  }

  as(user: string): Api {
    return new Api(this.credentials, user);
  }

  get<T>(path: string, options?: CallOptions): Promise<T | undefined> {
    return this.call<T>('GET', path, options).catch(ignoring(404));
  }

  /** The whole list or an error, never a part. `keep` trims each item while its page is in memory. */
  async list<T, Kept = T>(path: string, options: CallOptions = {}, keep?: (item: T) => Kept): Promise<Kept[]> {
    const items: Kept[] = [];
    let next: string | undefined;
    do {
      const query = { ...options.query, limit: '500', continue: next };
      const page: Page<T> = await this.call<Page<T>>('GET', path, { ...options, query });
      for (const item of page.items ?? []) items.push(keep ? keep(item) : (item as unknown as Kept));
      next = page.metadata.continue;
    } while (next);
    return items;
  }

  create<T>(path: string, body: object, options?: CallOptions): Promise<T> {
    return this.call<T>('POST', path, { ...options, body });
  }

  /** Never for a Service: a PUT can bring a deleted one back. */
  replace<T>(path: string, body: KubeObject, options?: CallOptions): Promise<T> {
    preconditions(body);
    return this.call<T>('PUT', path, { ...options, body });
  }

  /** A merge patch that applies only to the object as it was `seen`. */
  patch<T>(path: string, seen: KubeObject, patch: { metadata?: object; [field: string]: unknown }): Promise<T> {
    const body = { ...patch, metadata: { ...patch.metadata, ...preconditions(seen) } };
    return this.call<T>('PATCH', path, { body, contentType: 'application/merge-patch+json' });
  }

  /** Server-side apply, as its own field manager so that it is not taken for the writer of a status. */
  apply<T>(path: string, body: object): Promise<T> {
    const query = { fieldManager: `${FIELD_MANAGER}-apply`, force: 'true' };
    return this.call<T>('PATCH', path, { body, query, contentType: 'application/apply-patch+yaml' });
  }

  /** Deletes the object, if given only as it was `seen`. One that is gone already counts as deleted. */
  async delete(path: string, seen?: KubeObject): Promise<void> {
    const body = { propagationPolicy: 'Background', preconditions: seen && preconditions(seen) };
    await this.call('DELETE', path, { body }).catch(ignoring(404));
  }

  /** Every write of portlease's is conditional or makes a named object, so any call is safe to repeat. */
  async call<T>(method: string, path: string, options: CallOptions = {}): Promise<T> {
    for (let attempt = 1; ; attempt++) {
      try {
        return JSON.parse(await this.read(await this.open(method, path, options))) as T;
      } catch (error) {
        if (!isRetryable(error) || attempt >= (options.attempts ?? 4)) throw error;
        await sleep(Math.min(error.retryAfterMs, 5000) + Math.random() * 25 * 2 ** attempt);
      }
    }
  }

  /** One request, up to the start of a successful reply. */
  async open(method: string, path: string, options: CallOptions): Promise<IncomingMessage> {
    const response = await this.send(method, path, options);
    const code = response.statusCode ?? 0;
    if (code >= 200 && code < 300) return response;
    if (code === 401) this.signature.forget();
    const retryAfterMs = (Number(response.headers['retry-after']) || 0) * 1000;
    throw new ApiError(code, statusMessage(await this.read(response)) || `HTTP ${code}`, retryAfterMs);
  }

  private async send(method: string, path: string, options: CallOptions): Promise<IncomingMessage> {
    const { agent, headers: signed } = await this.signature.get();
    const url = new URL(this.credentials.server.href.replace(/\/$/, '') + path);
    for (const [key, value] of Object.entries(options.query ?? {})) if (value) url.searchParams.set(key, value);
    const body = options.body === undefined ? undefined : Buffer.from(JSON.stringify(options.body));
    // The API server takes the field manager's name from the user agent.
    const headers = { ...signed, 'user-agent': FIELD_MANAGER, accept: options.accept ?? 'application/json' };
    if (body)
      Object.assign(headers, {
        'content-type': options.contentType ?? 'application/json',
        'content-length': body.length,
      });
    if (this.actAs) Object.assign(headers, { 'impersonate-user': this.actAs });
    const timeout = options.timeoutMs ?? 15_000;
    return new Promise((resolve, reject) => {
      const request = (url.protocol === 'http:' ? httpRequest : httpsRequest)(
        url,
        { method, agent, headers, timeout, signal: options.signal },
        resolve,
      );
      request.on('timeout', () => request.destroy(new Error(`silent for ${timeout / 1000} s`)));
      request.on('error', (error) => reject(this.unanswered(error)));
      request.end(body);
    });
  }

  private read(response: IncomingMessage): Promise<string> {
    return new Promise((resolve, reject) => {
      const chunks: Buffer[] = [];
      response.on('data', (chunk: Buffer) => chunks.push(chunk));
      response.on('end', () => resolve(Buffer.concat(chunks).toString()));
      response.on('error', (error) => reject(this.unanswered(error)));
    });
  }

  private unanswered(cause: NodeJS.ErrnoException): ApiError {
    return new ApiError(
      0,
      `no answer from the API server at ${this.credentials.server.origin}: ${messageOf(cause) || cause.code}`,
    );
  }
}

function statusMessage(text: string): string | undefined {
  try {
    return (JSON.parse(text) as { message?: string }).message;
  } catch {
    return text.slice(0, 200).trim();
  }
}
