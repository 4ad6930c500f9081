// Judges a cluster's whole history by the promises. It imports nothing of portlease's, so it can't share its mistakes.
import { once } from 'node:events';
import { get } from 'node:https';
import { createInterface } from 'node:readline';

/** Every change since `version`, up to the object named `end-of-history`. */
async function changesOf({ port, token, ca }, path, version) {
  const request = get({
    host: '127.0.0.1',
    port,
    ca,
    path: `${path}?watch=true&resourceVersion=${version}`,
    headers: { authorization: `Bearer ${token}` },
  });
  const [response] = await once(request, 'response');
  const changes = [];
  for await (const line of createInterface({ input: response }).on('error', () => {})) {
    const { type, object } = JSON.parse(line);
    if (type === 'ERROR') throw new Error(object.message);
    if (object.metadata.name === 'end-of-history') {
      response.on('error', () => {}).destroy();
      return changes;
    }
    object.metadata.managedFields = undefined;
    changes.push({ gone: type === 'DELETED', object, version: Number(object.metadata.resourceVersion) });
  }
  // The API server drops a watch that it has got ahead of.
  return [...changes, ...(await changesOf({ port, token, ca }, path, changes.at(-1)?.version ?? version))];
}

/** Services and ConfigMaps share one etcd, so their versions put all changes in one order. */
export async function historyOf(server, version) {
  const paths = ['/api/v1/namespaces/default/services', '/api/v1/namespaces/portlease-system/configmaps'];
  return (await Promise.all(paths.map((path) => changesOf(server, path, version))))
    .flat()
    .sort((a, b) => a.version - b.version);
}

const key = ({ port, protocol }) => `${port}/${protocol}`;
const note = (object, name) => object.metadata.annotations?.[`portlease.dev/${name}`];
const isCompanion = (object) => object.spec.loadBalancerClass === 'portlease.dev/companion';
const entries = (object) => object.status?.loadBalancer?.ingress ?? [];
const shown = (object) => (entries(object)[0]?.ports ?? []).map(key);
const assigned = (object) =>
  (note(object, 'assigned-ports')?.split(',') ?? [])
    .map((pair) => pair.split('='))
    .map(([own, outside]) => [own, `${outside}/${own.split('/')[1]}`]);

export class Observer {
  violations = [];
  counts = { changes: 0, shown: 0, handovers: 0 };
  services = new Map();
  blocks = new Map();
  /** By uid: the pin under which each of its ports was shown, and where. */
  promised = new Map();
  lastForwarder = new Map();

  /** `pool` is `{ range, reserved, neverMove }`, each a list of numbers. */
  constructor(public pool) {}

  see({ gone, object, version }) {
    this.version = version;
    this.counts.changes++;
    const { name } = object.metadata;
    if (object.kind === 'ConfigMap') {
      const lines = gone ? [] : (object.data?.leases?.split('\n').filter((line) => /^\d/.test(line)) ?? []);
      const leases = lines
        .map((line) => line.split(' '))
        .map(([port, state, holder, , uid, time]) => ({
          port,
          state,
          name: holder.split('/')[1],
          uid,
          time: Date.parse(time),
        }));
      this.blocks.set(name, leases);
    } else if (gone || object.spec.type !== 'LoadBalancer') {
      this.services.delete(name);
      this.promised.delete(object.metadata.uid);
    } else {
      this.services.set(name, object);
      if (!isCompanion(object)) this.checkUnmoved(object);
    }
    this.checkExclusive();
  }

  fault(kind, detail) {
    if (this.violations.length < 2000) this.violations.push(`${kind}: ${detail} (at version ${this.version})`);
  }

  get leases() {
    return [...this.blocks.values()].flat().filter(({ state }) => state !== 'remembered');
  }

  checkExclusive() {
    const holders = new Map();
    for (const { port, name } of this.leases) {
      if (holders.has(port)) this.fault('held twice', port);
      holders.set(port, name);
    }
    const users = { forwarded: new Map(), shown: new Map() };
    for (const object of this.services.values()) {
      if (entries(object).length === 0) continue;
      const how = isCompanion(object) ? 'forwarded' : 'shown';
      const name = isCompanion(object) ? object.metadata.ownerReferences[0].name : object.metadata.name;
      if (how === 'shown' && entries(object).some(({ ipMode }) => ipMode !== 'Proxy'))
        this.fault('own ports forwarded', name);
      for (const port of how === 'shown' ? shown(object) : object.spec.ports.map(key)) {
        if (users[how].has(port)) this.fault(`${how} twice`, `${port} for ${name} and ${users[how].get(port)}`);
        if (holders.get(port) !== name) this.fault(`${how} without its lease`, `${port} for ${name}`);
        if (this.pool.reserved.includes(Number.parseInt(port, 10)))
          this.fault(`reserved port ${how}`, `${port} for ${name}`);
        users[how].set(port, name);
      }
    }
    for (const [port, name] of users.forwarded) {
      if ((this.lastForwarder.get(port) ?? name) !== name) this.counts.handovers++;
      this.lastForwarder.set(port, name);
    }
  }

  checkUnmoved(object) {
    const { uid, name } = object.metadata;
    const before = this.promised.get(uid);
    const pin = note(object, 'pin');
    const own = object.spec.ports.map(key);
    // A promise ends when its owner drops the port. A new pin may displace any of the Service's ports.
    const kept = before && before.pin === pin ? [...before.ports].filter(([port]) => own.includes(port)) : [];
    const ports = new Map(kept);
    const pinned = Number.parseInt(pin, 10);
    const now = new Map(assigned(object));
    for (const [port, outside] of kept) {
      if (!shown(object).includes(outside) || now.get(port) !== outside)
        this.fault('moved', `${port} of ${name} left ${outside}`);
    }
    // A pin that is still waiting will move its port, and whichever port of the Service is in its way.
    const settled =
      !pin ||
      [...now].some(
        ([port, outside]) => Number.parseInt(port, 10) === pinned && pin.endsWith(`=${Number.parseInt(outside, 10)}`),
      );
    if (settled && `${[...now.values()]}` === `${shown(object)}`) {
      for (const [port, outside] of now) {
        if (!own.includes(port) || ports.has(port)) continue;
        ports.set(port, outside);
        this.counts.shown++;
      }
    }
    this.promised.set(uid, { pin, ports });
  }

  /** For the end, after one quiet sweep that began at `sweptAt`. */
  checkSettled(sweptAt) {
    const mayStay = ({ state, time }) => state === 'reserved' && sweptAt - time < 30_000;
    for (const lease of this.leases.filter((each) => !mayStay(each))) {
      const holder = this.services.get(lease.name);
      const used = lease.state === 'bound' && holder?.metadata.uid === lease.uid && shown(holder).includes(lease.port);
      if (!used) this.fault('leaked lease', `${lease.port} ${lease.state} ${lease.name}`);
    }
    const all = [...this.services.values()];
    const companions = new Map(all.filter(isCompanion).map((each) => [each.metadata.ownerReferences[0].name, each]));
    for (const owner of companions.keys()) if (!this.services.has(owner)) this.fault('leaked companion', owner);
    for (const object of all.filter((each) => !isCompanion(each))) {
      const { name } = object.metadata;
      const companion = companions.get(name);
      const forwarded = companion && entries(companion).length > 0 ? companion.spec.ports.map(key) : [];
      if (`${forwarded}` !== `${shown(object)}`)
        this.fault('untrue status', `${name} shows ${shown(object)} and gets ${forwarded}`);
      if (shown(object).length < object.spec.ports.length && this.couldBeServed(object))
        this.fault('left unserved', name);
    }
  }

  /** Errs toward no: it wants room in the range for all of the missing ports side by side. */
  couldBeServed(object) {
    const taken = new Set(this.leases.map(({ port }) => port));
    const isFree = (port, protocol) => !this.pool.reserved.includes(port) && !taken.has(`${port}/${protocol}`);
    const has = new Map(assigned(object));
    const [pinned, pin] = note(object, 'pin')?.split('=').map(Number) ?? [];
    const ofPin = object.spec.ports.filter(({ port }) => port === pinned);
    if (
      pin &&
      (ofPin.length === 0 ||
        !ofPin.every((each) => has.get(key(each)) === `${pin}/${each.protocol}` || isFree(pin, each.protocol)))
    )
      return false;
    const missing = object.spec.ports.filter((each) => !has.has(key(each)) && each.port !== pinned);
    if (missing.every(({ port, protocol }) => port !== pin && isFree(port, protocol))) return true;
    if (missing.some(({ port, protocol }) => this.pool.neverMove.includes(port) && !isFree(port, protocol)))
      return false;
    const isOpen = (port) =>
      this.pool.range.includes(port) &&
      port !== pin &&
      !missing.some((each) => each.port === port) &&
      isFree(port, 'TCP') &&
      isFree(port, 'UDP');
    return this.pool.range.some((first) => missing.every((_, index) => isOpen(first + index)));
  }
}
