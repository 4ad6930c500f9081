import { join } from 'node:path';
import { poolNamed } from '../../allocator/pool.js';
import { numbersIn } from '../../allocator/ports.js';
import { InputError } from '../../errors.js';
import type { ServiceKey } from '../../kube/service.js';
import { describeObstacle } from '../../messages/ports.js';
import { recordProblem } from '../../reconcile/events.js';
import type { AgentContext, AgentDataPlane } from '../in-process.js';
import { RootlessKitClient } from './client.js';
import { RootlessKitPlane } from './plane.js';
import { BindingRecord } from './record.js';

/** A Service gets an Event once its bindings have been removed this often within this time. */
const REMOVALS = 3;
const WITHIN_MS = 600_000;

/** Starts the data plane if there is a socket. It also does so for a pool that uses another, to withdraw old bindings. */
export async function startRootlessKit(context: AgentContext): Promise<AgentDataPlane | undefined> {
  const { api, namespace, pool, waitFor } = context;
  const { ROOTLESSKIT_STATE_DIR } = process.env;
  const socket = context.socket ?? (ROOTLESSKIT_STATE_DIR && join(ROOTLESSKIT_STATE_DIR, 'api.sock'));
  const needed = pool.dataPlane === 'rootlesskit';
  if (!socket && needed)
    throw new InputError("the agent needs RootlessKit's socket: pass --socket, or set ROOTLESSKIT_STATE_DIR");
  if (!socket) return undefined;

  const client = new RootlessKitClient(socket);
  const plane = new RootlessKitPlane(client, new BindingRecord(api, namespace, pool.name));
  if (needed) await waitFor("RootlessKit's socket", () => client.childPid());
  // Another agent may have changed the record while this one stood by.
  return {
    plane,
    activate: async () => void (await waitFor('the API server', () => plane.start())),
    poll: poller(plane, pool.name),
  };
}

/** RootlessKit sends no events, so the agent polls it to keep the static ports and to notice lost bindings. */
function poller(plane: RootlessKitPlane, poolName: string): AgentDataPlane['poll'] {
  const removals = new Map<ServiceKey, number[]>();
  let lastRefused = '';
  return async (cluster, controller) => {
    const pool = poolNamed(await cluster.config.get(), poolName);
    if (pool?.dataPlane !== plane.name) return;
    const { vanished, missing } = await plane.poll();
    for (const key of missing) if (vanished.includes(key) || !controller.pending.has(key)) controller.enqueue(key);

    const refused = [...(await plane.keepStatic([...numbersIn(pool.settings.staticPorts)]))]
      .map(([port, refusal]) => `static port ${port} ${describeObstacle(refusal)}`)
      .join('; ');
    if (refused && refused !== lastRefused) cluster.log.error(refused);
    lastRefused = refused;

    const now = cluster.clock.now();
    for (const key of vanished) {
      const times = [...(removals.get(key) ?? []), now].filter((time) => now - time < WITHIN_MS);
      removals.set(key, times);
      const service = times.length >= REMOVALS && (await cluster.service(key));
      if (service) await recordProblem(cluster, service, { code: 'bindings-removed' });
    }
  };
}
