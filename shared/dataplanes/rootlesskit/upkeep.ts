import { join } from 'node:path';
import type { Controller } from '../../../server/controller.js';
import { poolNamed } from '../../allocator/pool.js';
import type { Cluster } from '../../cluster.js';
import { recordEvent } from '../../reconcile/events.js';
import type { RootlessKitPlane } from './plane.js';

const REMOVED =
  "something keeps removing its RootlessKit bindings. k3s's own rootless controller removes every binding that it " +
  'did not make: run the agent against a RootlessKit that k3s does not manage';
const TIMES = 3;
const WITHIN_MS = 600_000;

export function rootlessKitSocket(given?: string): string | undefined {
  const { ROOTLESSKIT_STATE_DIR } = process.env;
  return given ?? (ROOTLESSKIT_STATE_DIR ? join(ROOTLESSKIT_STATE_DIR, 'api.sock') : undefined);
}

/** RootlessKit sends no events, so this step is repeated: it keeps the static ports, and notices lost bindings. */
export function tendBindings(
  cluster: Cluster,
  poolName: string,
  plane: RootlessKitPlane,
  controller: Controller,
): () => Promise<void> {
  const losses = new Map<string, number[]>();
  let lastDenied = '';
  return async () => {
    const pool = poolNamed(await cluster.config.get(), poolName);
    if (pool?.dataPlane !== 'rootlesskit') return;
    const { vanished, missing } = await plane.poll();
    for (const holder of missing)
      if (vanished.includes(holder) || !controller.pending.has(holder)) controller.sync(holder);

    const denied = [...(await plane.keepStatic(pool.staticPorts))]
      .map(([port, why]) => `static port ${port} ${why}`)
      .join('; ');
    if (denied && denied !== lastDenied) cluster.log.error(denied);
    lastDenied = denied;

    for (const holder of vanished) {
      const times = [...(losses.get(holder) ?? []), Date.now()].filter((time) => Date.now() - time < WITHIN_MS);
      losses.set(holder, times);
      const service = times.length >= TIMES && (await cluster.service(holder));
      if (service) await recordEvent(cluster, service, { reason: 'BindingsRemoved', message: REMOVED });
    }
  };
}
