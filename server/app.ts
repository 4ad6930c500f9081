import express, { type Express, type Request } from 'express';
import readBody from 'raw-body';
import type { FunctionHost, Handler } from '../functions/http.js';
import { MAX_BODY_BYTES, TOO_LARGE } from '../functions/http.js';
import type { Metrics } from './metrics.js';

export interface AppOptions {
  host: FunctionHost;
  handlers: Record<string, Handler>;
  metrics: Metrics;
  /** Aborts when the process begins to drain. */
  draining: AbortSignal;
}

export function createApp({ host, handlers, metrics, draining }: AppOptions): Express {
  const app = express().disable('x-powered-by').disable('etag');
  app.use((_request, response, next) => {
    // This sends the API server's next call to another replica.
    if (draining.aborted) response.set('Connection', 'close');
    next();
  });
  for (const [name, handler] of Object.entries(handlers)) {
    // A pattern with no parameter, since express would log a secret that it can't decode.
    app.post(new RegExp(`^/${name}(?:/[^/]*)?$`), async (request, response) => {
      const body = await bodyOf(request);
      const reply = body ? await handler({ url: request.url, headers: request.headers, body }, host) : TOO_LARGE;
      response.writeHead(reply.status, { 'Content-Type': 'application/json' }).end(JSON.stringify(reply.body));
    });
  }
  app.get('/healthz', (_request, response) => void response.type('text').send('ok\n'));
  app.get('/readyz', (_request, response) => {
    response
      .status(draining.aborted ? 503 : 200)
      .type('text')
      .send(draining.aborted ? 'draining\n' : 'ok\n');
  });
  app.get(
    '/metrics',
    async (_request, response) => void response.type(metrics.registry.contentType).send(await metrics.render()),
  );
  app.use((_request, response) => {
    const routes = [
      ...Object.keys(handlers).map((name) => `POST /${name}`),
      'GET /healthz',
      'GET /readyz',
      'GET /metrics',
    ];
    response.status(404).json({ error: `the routes are ${routes.join(', ')}` });
  });
  return app;
}

/** Returns nothing as soon as the body is known to be too large. express.raw would read it to the end first. */
function bodyOf(request: Request): Promise<Buffer | undefined> {
  const options = { length: request.headers['content-length'], limit: MAX_BODY_BYTES };
  return readBody(request, options).catch(() => undefined);
}
