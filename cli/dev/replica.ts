import type { BackendOf } from '../../features/data-planes/proxy/plane.js';
import { bindWithin, ProxyPlane } from '../../features/data-planes/proxy/plane.js';
import { SocketBudget } from '../../features/data-planes/proxy/socket-budget.js';
import { ALL_HANDLERS } from '../../functions/handlers.js';
import { hostInterfaces } from '../../server/agent/interfaces.js';
import { openFileLimit } from '../../server/agent/open-files.js';
import { createApp } from '../../server/app.js';
import { connect } from '../../server/connect.js';
import { Controller } from '../../server/controller.js';
import { listen } from '../../server/listen.js';
import { Metrics } from '../../server/metrics.js';
import { servePage } from '../../server/page/page.js';
import { Watches } from '../../server/watches.js';
import { portsOf } from '../../shared/kube/service.js';
import type { Portlease } from '../../shared/portlease.js';
import { LOOPBACK } from './backends.js';
import type { ControlPlane } from './control-plane.js';
import { registerWebhooks, storeConfig } from './set-up.js';

/** No pod runs, so a backend is whatever listens on the target port here. A named one falls back to `port`. */
const localBackend: BackendOf = (service, { port, protocol }) => {
  const target = portsOf(service).find((each) => each.port === port && each.protocol === protocol)?.targetPort;
  return { host: LOOPBACK, port: typeof target === 'number' ? target : port };
};

/** The webhook, the watch, the proxy and the page, all in this process. */
export async function startReplica(plane: ControlPlane): Promise<{ cluster: Portlease; pagePort: number }> {
  const agent = {
    manages: () => true,
    dataPlanes: [new ProxyPlane(bindWithin(new SocketBudget(openFileLimit())), localBackend)],
    interfaces: hostInterfaces,
  };
  // Only errors, or the broken watches of a Ctrl-C would fill the screen.
  const cluster = connect({ kubeconfig: plane.kubeconfig }, 'error', agent);
  await storeConfig(cluster, (text) => text.replace('kube-proxy', 'proxy'));

  const controller = new Controller(cluster, new Watches(cluster), 60);
  const never = new AbortController().signal;
  const app = createApp({
    host: { log: cluster.log, cluster: () => cluster },
    handlers: ALL_HANDLERS,
    metrics: new Metrics(cluster, controller),
    draining: never,
  });
  const { port } = await listen(app, { port: 0, host: LOOPBACK }, plane.pair);
  void Promise.all([controller.watches.run(never), controller.run(never)]);
  await registerWebhooks(cluster, port, plane.pair.cert, process.env.PORTLEASE_WEBHOOK_SECRET);
  const page = await servePage(cluster, controller.watches, { port: 0, host: LOOPBACK }, never);
  return { cluster, pagePort: page.port };
}
