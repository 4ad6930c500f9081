import { request } from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import { freePorts } from '../../cli/dev/control-plane.js';
import { connectApi } from '../../shared/kube/credentials.js';
import { pathOf } from '../../shared/kube/paths.js';
import { createLog } from '../../shared/util/log.js';
import { NAMESPACE } from '../support/client.js';
import { knativeEvent, service } from '../support/services.js';
import { TestCluster } from '../support/test-cluster.js';
import { ClusterObserver } from './cluster-observer.js';
import { historyOf } from './history.js';
import { HomeRouter, runMapper } from './home-router.js';
import { Layout } from './layout.js';
import { randomFrom } from './random.js';
import { Workload } from './workload.js';

const LAYOUT = new Layout({ holdSeconds: 2 });

function spoil(relay, random) {
  relay.calls = undefined;
  relay.intercept = async ({ method }) => {
    const [delay, fault] = [random(), random()];
    if (delay < 0.1) await sleep(delay < 0.005 ? random() * 1500 : random() * 60);
    if (fault < 0.01) return { status: 500 };
    if (fault < 0.02) return { status: 429, headers: fault < 0.011 ? { 'retry-after': '1' } : {} };
    if (method !== 'GET' && fault < 0.05) return { status: 409 };
    return method !== 'GET' && fault < 0.08 ? { dropReply: true } : undefined;
  };
  relay.onWatchLine = (line, call) => {
    const fate = random();
    const lines = fate < 0.25 ? [] : fate < 0.35 ? [line, line] : [line, ...(call.late ?? [])];
    if (fate < 0.1) call.late = [line];
    else if (fate >= 0.35) call.late = undefined;
    return lines;
  };
}

/** Three replicas and six clients under faults, then one quiet sweep. Gives the observer's verdict on all of it. */
export async function storm({ seed, operations, restartEvery = 2500 }) {
  // With no cache and no compaction, etcd keeps the whole history for the observer, across restarts too.
  const k = await TestCluster.start(['--watch-cache=false', '--etcd-compaction-interval=0']);
  try {
    const firstVersion = (await k.api.get(pathOf('Service'))).metadata.resourceVersion;
    // The seed fixes what is done and which faults are drawn. How the processes interleave is up to the machine.
    const [forClients, forRelay, forEvents, forReplicas] = [1, 2, 3, 4].map((stream) => randomFrom(seed * 4 + stream));
    const workload = new Workload(k.api, forClients, LAYOUT);
    await workload.prepare();
    const relay = await k.relay();
    const ports = await freePorts(3);
    const start = (port) => k.serve(['--sweep-seconds=5'], { env: relay.env, port });
    const replicas = await Promise.all(ports.map(start));
    await k.register(replicas, { timeoutSeconds: 2 });
    const router = new HomeRouter(k.api);
    const node = new AbortController();
    const nodeApi = connectApi({ kubeconfig: relay.env.KUBECONFIG });
    const runNode = (api, signal) => runMapper(api, (call) => call(router), createLog('silent'), signal);
    const mapping = runNode(nodeApi, node.signal);
    spoil(relay, forRelay);

    const tally = { done: 0, accepted: 0, kills: 0, pauses: 0, restarts: 0 };
    let restarting;
    const sendEvent = async ({ key, verb }) => {
      await sleep(forEvents() ** 4 * 2000);
      const { body, ...options } = knativeEvent(verb, ...key.split('/').reverse());
      const target = {
        host: '127.0.0.1',
        port: forEvents.pick(ports),
        ca: k.plane.pair.cert,
        path: verb === 'delete' ? '/release-on-delete' : '/status-sync',
      };
      request({ ...options, ...target }, (response) => response.resume())
        .on('error', () => {})
        .end(body);
    };
    const client = async () => {
      while (tally.done < operations) {
        if (++tally.done % restartEvery === 0 && tally.done < operations) {
          restarting = k.plane.stopApiServer().then(() => k.plane.startApiServer());
          tally.restarts++;
        }
        if (tally.done % 1000 === 0) console.log(`seed ${seed}: ${tally.done} operations`);
        await restarting;
        await router.expire().catch(() => {});
        const operation = workload.draw();
        // Refusals and duplicate creates are part of the load.
        await operation.perform().then(
          () => tally.accepted++,
          () => {},
        );
        for (let copies = forEvents.pick([0, 0, 1, 1, 2]); operation.key && copies > 0; copies--)
          void sendEvent(operation);
      }
    };
    const mishaps = async () => {
      for (let turn = 0; tally.done < operations; turn++) {
        // Counted in operations, so that a slow machine does not spend its time starting processes.
        const due = Math.min(tally.done + 50 + forReplicas() * 200, operations);
        while (tally.done < due) await sleep(50);
        const index = forReplicas.pick([0, 1, 2]);
        if (turn % 2 === 0) {
          await replicas[index].stop();
          replicas[index] = await start(ports[index]);
          tally.kills++;
        } else {
          replicas[index].child.kill('SIGSTOP');
          await sleep(forReplicas() ** 2 * 4000);
          replicas[index].child.kill('SIGCONT');
          tally.pauses++;
        }
      }
    };
    // With more clients the Services change faster than they can be served, and few ports ever change hands.
    await Promise.all([mishaps(), ...Array.from({ length: 6 }, client)]);

    node.abort();
    await Promise.all([mapping, k.stopAll(), workload.mendConfig()]);
    // Calls that the relay is still holding land first.
    await sleep(2000);
    const sweptAt = Date.now();
    const swept = (await k.cli('repair')).code;
    const sweptVersion = Number((await k.api.get(pathOf('ConfigMap'))).metadata.resourceVersion);
    // Only the node takes a mapping back, and it stopped before it could see the last edits and the sweep's.
    await Promise.all([router.expire(), runNode(k.api, AbortSignal.timeout(2000))]);
    // Services that wait for each other's ports move in turn.
    for (let sweeps = 0; sweeps < 5 && (await k.cli('repair --dry-run')).code !== 0; sweeps++) await k.cli('repair');

    await k.create(service('end-of-history', [1], { type: 'ClusterIP' }));
    await k.api.create(pathOf('ConfigMap', NAMESPACE), { metadata: { name: 'end-of-history' } });
    const observer = new ClusterObserver(LAYOUT);
    const history = await historyOf({ port: k.plane.port, token: k.plane.token, ca: k.plane.pair.cert }, firstVersion);
    for (const change of history.filter(({ version }) => version <= sweptVersion)) observer.see(change);
    observer.checkNoLeaks(sweptAt, {});
    for (const change of history.filter(({ version }) => version > sweptVersion)) observer.see(change);
    observer.checkSettled(sweptAt);
    return { violations: observer.violations, history, swept, ...tally, ...observer.counts };
  } finally {
    await k.stop();
  }
}
