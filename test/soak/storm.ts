import { request } from 'node:https';
import { setTimeout as sleep } from 'node:timers/promises';
import { freePorts } from '../../cli/dev/control-plane.js';
import { pathOf } from '../../shared/kube/paths.js';
import { NAMESPACE } from '../support/client.js';
import { PORTLEASE } from '../support/processes.js';
import { knativeEvent, portsOf, service } from '../support/services.js';
import { onePool, TestCluster } from '../support/test-cluster.js';
import { historyOf, Observer } from './observer.js';

// Small, so that ports change hands all the time, and across the border of two blocks.
const RANGE = Array.from({ length: 14 }, (_, index) => 20218 + index);
const NAMES = Array.from({ length: 12 }, (_, index) => `s${index}`);
const PORT_SETS = [
  [80],
  [80],
  [80, 443],
  [22],
  ['53/UDP'],
  [53, '53/UDP', 80],
  [7777, '7777/UDP'],
  [80, 81, 82],
  [81],
  [443, 6443],
  [20222],
];
const PINS = ['80=80', '80=8080', '80=20223', '443=443', '81=80', '80=22', null, null, null];

/** The seed fixes what is done and which faults are drawn. How the processes interleave is up to the machine. */
function randomFrom(seed) {
  let state = seed >>> 0;
  const next = () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return state / 2 ** 32;
  };
  return Object.assign(next, { pick: (items) => items[Math.floor(next() * items.length)] });
}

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

/** Draws one operation: its Service's name, its kind of event, and the calls that do it. */
function draw(k, random) {
  const name = random.pick(NAMES);
  const labels = { replica: random.pick(['0', '1', '2']) };
  const ports = random.pick(PORT_SETS);
  const pin = { 'portlease.dev/pin': random.pick(PINS) };
  const create = () => k.create(service(name, ports, { labels, allocateLoadBalancerNodePorts: false }));
  const edit = (metadata, spec) => () =>
    k
      .edit(name, { metadata: { labels, ...metadata }, spec })
      .catch((error) => (error.code === 404 ? create() : Promise.reject(error)));
  const [verb, perform] = random.pick([
    ['add', create],
    ['update', edit({}, { ports: portsOf(ports) })],
    ['update', edit({}, { ports: portsOf(ports) })],
    ['update', edit({ annotations: pin })],
    ['delete', edit({}, { type: 'ClusterIP' })],
    ['update', edit({}, { type: 'LoadBalancer' })],
    ['update', edit({}, { type: 'LoadBalancer' })],
    ['delete', () => k.delete(name)],
    ['delete', () => k.delete(name).then(create)],
  ]);
  return { name, verb, perform };
}

/** Three replicas and six clients under faults, then one quiet sweep. Gives the observer's verdict on all of it. */
export async function storm({ seed, operations, program = PORTLEASE, restartEvery = 2500 }) {
  // With no cache and no compaction, etcd keeps the whole history for the observer, across restarts too.
  const k = await TestCluster.start(['--watch-cache=false', '--etcd-compaction-interval=0']);
  try {
    await k.configure(onePool({ range: RANGE, reserved: [20226] }));
    const firstVersion = (await k.api.get(pathOf('Service'))).metadata.resourceVersion;
    const relay = await k.relay();
    const ports = await freePorts(3);
    const start = (port) => k.serve(['--sweep-seconds=5'], { env: relay.env, port, program });
    const replicas = await Promise.all(ports.map(start));
    await k.register(replicas, { timeoutSeconds: 2 });
    const [forClients, forRelay, forEvents, forReplicas] = [1, 2, 3, 4].map((stream) =>
      randomFrom(seed * 7919 + stream * 104729),
    );
    spoil(relay, forRelay);

    const tally = { done: 0, accepted: 0, kills: 0, pauses: 0, restarts: 0 };
    let restarting;
    const sendEvent = async ({ name, verb }) => {
      await sleep(forEvents() ** 4 * 2000);
      const { body, ...options } = knativeEvent(verb, name);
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
        const operation = draw(k, forClients);
        // Refusals and duplicate creates are part of the load.
        await operation.perform().then(
          () => tally.accepted++,
          () => {},
        );
        for (let copies = forEvents.pick([0, 0, 1, 1, 2]); copies > 0; copies--) void sendEvent(operation);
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

    await k.stopAll();
    // Calls that the relay is still holding land first.
    await sleep(2000);
    const sweptAt = Date.now();
    const swept = await k.start([process.execPath, program, 'repair']).ended;
    await k.create(service('end-of-history', [1], { type: 'ClusterIP' }));
    await k.api.create(pathOf('ConfigMap', NAMESPACE), { metadata: { name: 'end-of-history' } });

    const observer = new Observer({ range: RANGE, reserved: [22, 6443, 20226], neverMove: [53] });
    const history = await historyOf({ port: k.plane.port, token: k.plane.token, ca: k.plane.pair.cert }, firstVersion);
    for (const change of history) observer.see(change);
    observer.checkSettled(sweptAt);
    return { violations: observer.violations, history, swept, ...tally, ...observer.counts };
  } finally {
    await k.stop();
  }
}
