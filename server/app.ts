import express, { type Express } from 'express';
import { assignPorts } from '../functions/assign-ports.js';
import { checkConfig } from '../functions/check-config.js';
import type { FunctionHost, Handler } from '../functions/http.js';
import { checkSecret } from '../functions/on-review.js';
import type { Metrics } from './metrics.js';
import { BodyBudget } from './request-body.js';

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
  // Anyone may send an event, so events can't use up the budget of reviews.
  const [reviews, events] = [new BodyBudget(), new BodyBudget()];
  for (const [name, handler] of Object.entries(handlers)) {
    const isReview = handler === assignPorts || handler === checkConfig;
    // A pattern with no parameter, since express would log a secret that it can't decode.
    app.post(new RegExp(`^/${name}(?:/[^/]*)?$`), async (request, response) => {
      const { url, headers } = request;
      const reply =
        (isReview ? checkSecret(url, host) : undefined) ??
        (await (isReview ? reviews : events).handle(request, (body) => handler({ url, headers, body }, host)));
      response
        .writeHead(reply.status, reply.body && { 'Content-Type': 'application/json' })
        .end(JSON.stringify(reply.body));
    });
  }
  app.get('/healthz', (_request, response) => void response.type('text/plain').send('ok\n'));
  app.get('/readyz', (_request, response) => {
    response
      .status(draining.aborted ? 503 : 200)
      .type('text/plain')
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
    response
      .status(404)
      .type('application/json')
      .json({ error: `the routes are ${routes.join(', ')}` });
  });
  return app;
}
