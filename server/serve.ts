// This folder runs portlease as a long-lived process: it serves the functions over HTTP, and calls them itself when a
// watch reports a change.

import { ALL_HANDLERS } from '../functions/handlers.js';
import type { ClusterChoice } from '../shared/kube/credentials.js';
import { LEADER_LEASE, processIdentity, runElection } from '../shared/kube/election.js';
import { checkVersion } from '../shared/kube/version.js';
import { describeProblem } from '../shared/messages/problems.js';
import type { Parts, Portlease } from '../shared/portlease.js';
import { messageOf } from '../shared/util/errors.js';
import { logError } from '../shared/util/log.js';
import { aborted, pause, repeat, stopSignal } from '../shared/util/sleep.js';
import { createApp } from './app.js';
import type { KeyPair } from './certificate.js';
import { readKeyPair } from './certificate-files.js';
import { connect } from './connect.js';
import { Controller } from './controller.js';
import type { Listening } from './listen.js';
import { listen } from './listen.js';
import { Metrics } from './metrics.js';
import { Watches } from './watches.js';
import { WebhookSecret } from './webhook-secret.js';

export interface ServeOptions extends ClusterChoice {
  port: number;
  metricsPort?: number;
  pagePort?: number;
  host?: string;
  tlsCert?: string;
  tlsKey?: string;
  selfSigned?: boolean;
  secretPath?: boolean;
  watch: boolean;
  sweepSeconds: number;
  leaderSeconds: number;
  drainSeconds: number;
}

type CertificateSource = (last?: KeyPair) => Promise<KeyPair | undefined>;

/** Something else that this process serves from its caches, on a port of its own. */
export type Beside = (cluster: Portlease, watches: Watches, signal: AbortSignal) => Promise<Listening>;

export async function serve(options: ServeOptions, servePage?: Beside): Promise<void> {
  const cluster = connect(options, 'info');
  const { log, api, namespace } = cluster;
  const draining = stopSignal();
  const onError = (error: unknown): void => logError(log, error);
  warnOfOldKubernetes(cluster);

  const source = await certificateSource(options, cluster);
  let pair = options.selfSigned ? undefined : await source?.();
  const secret = options.secretPath ? new WebhookSecret(api, namespace) : undefined;
  const isReady = (): boolean => (!source || pair !== undefined) && (!secret || secret.value !== undefined);
  while (!isReady()) {
    if (draining.aborted) return;
    await secret?.refresh().catch(onError);
    pair ??= await source?.().catch((error: unknown) => void onError(error));
    if (!isReady()) await pause(1000, draining);
  }

  const controller = new Controller(cluster, new Watches(cluster), options.sweepSeconds);
  const metrics = new Metrics(cluster, controller);
  const host = { log, cluster: () => cluster, secret: () => secret?.value };
  const app = createApp({ host, handlers: ALL_HANDLERS, metrics, draining });
  const server = await listen(app, { port: options.port, host: options.host }, pair);
  const plain =
    options.metricsPort === undefined
      ? undefined
      : await listen(
          createApp({ host, handlers: {}, metrics, draining }),
          { port: options.metricsPort, host: options.host },
          undefined,
          '--metrics-port',
        );
  const watching = options.watch && controller.watches.run(draining);
  const page = await servePage?.(cluster, controller.watches, draining);
  const ports = { port: server.port, metricsPort: plain?.port, pagePort: page?.port };
  log.info({ ...ports, tls: pair !== undefined, watch: options.watch }, 'serving');

  const reload = async (): Promise<void> => {
    const next = await source?.(pair);
    if (!next || next.cert === pair?.cert) return;
    server.useCertificate(next);
    pair = next;
    log.info('serving a new certificate');
  };
  const identity = processIdentity();
  const lead = (signal: AbortSignal): Promise<void> => {
    log.info({ identity }, 'leading');
    return controller.run(signal);
  };
  const background = Promise.all([
    source && repeat(options.selfSigned ? 5000 : 1000, draining, reload, onError),
    secret && repeat(5000, draining, () => secret.refresh(), onError),
    watching,
    options.watch &&
      runElection(
        api,
        { namespace, name: LEADER_LEASE, identity, seconds: options.leaderSeconds, lead, onError },
        draining,
      ),
    // The first use stores the config, and with it the namespace in which the election is held.
    cluster.config.prepare().catch(onError),
  ]);

  await aborted(draining);
  log.info('draining');
  // Calls keep coming until the Service's endpoints have caught up.
  await pause(options.drainSeconds * 1000);
  await Promise.all([server.close(), plain?.close(), page?.close()]);
  await Promise.race([background, pause(10_000)]);
}

export function warnOfOldKubernetes({ api, log }: Parts<'api' | 'log'>): void {
  checkVersion(api).then(
    (problem) => problem && log.error(describeProblem(problem)),
    (error: unknown) => log.warn(messageOf(error)),
  );
}

async function certificateSource(
  options: ServeOptions,
  { api, namespace }: Parts<'api' | 'namespace'>,
): Promise<CertificateSource | undefined> {
  const { tlsCert, tlsKey } = options;
  if (tlsCert && tlsKey) return (last) => readKeyPair(tlsCert, tlsKey, last);
  if (!options.selfSigned) return undefined;
  const own = new (await import('./own-certificate.js')).OwnCertificate(api, namespace);
  return () => own.refresh();
}
