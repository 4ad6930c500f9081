import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { beforeEach, expect, test } from 'vitest';
import { baseObjects, pathOfObject } from '../../cli/installation/objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import { BindingRecord } from '../../shared/records/rootlesskit.js';
import { parseRecord } from '../../shared/records/used-ports.js';
import { MERGE, NAMESPACE } from '../support/client.js';
import { installDnsCrd } from '../support/dns-endpoints.js';
import { installTraefikClass } from '../support/ingress.js';
import { publicInterface } from '../support/public-interface.js';
import { ingress } from '../support/services.js';
import { ADDRESS, withCluster } from '../support/test-cluster.js';

const fixturePath = (name, release) =>
  fileURLToPath(new URL(`../fixtures/release-${release}/${name}`, import.meta.url));
const fixture = (name, release = '0.1.0') => JSON.parse(readFileSync(fixturePath(name, release), 'utf8'));
const OBJECTS = fixture('objects.json');

let k;
withCluster(
  (cluster) => {
    k = cluster;
  },
  // The fixture's ClusterIPs. No packet is sent to them.
  () => ['--service-cluster-ip-range=10.43.0.0/16,fd00:43::/112'],
);

/** Stores the release's objects. The API server gives each a new uid, so references to the old one are rewritten. */
async function store(objects) {
  await k.namespace(NAMESPACE);
  await k.node('node', [ADDRESS], { labels: { 'kubernetes.io/os': 'linux' } });
  const uids = new Map();
  for (const object of objects) {
    const text = JSON.stringify(object).replace(/[0-9a-f]{8}-[-0-9a-f]{27}/g, (uid) => uids.get(uid) ?? uid);
    const { status, ...body } = JSON.parse(text);
    const { namespace, name, uid } = body.metadata;
    body.metadata.resourceVersion = undefined;
    if (body.kind === 'Pod') await k.defaultServiceAccount(namespace);
    uids.set(uid, (await k.api.create(pathOf(body.kind, namespace), body)).metadata.uid);
    const query = { fieldManager: name === 'theirs' ? 'other' : 'portlease' };
    const path = `${pathOf(body.kind, namespace, name)}/status`;
    if (status) await k.api.call('PATCH', path, { body: { status }, query, contentType: MERGE });
  }
}
beforeEach(() => store(OBJECTS));

/** All that decides where traffic goes. A DaemonSet's pods restart if its `spec` changes. */
async function stored(objects = OBJECTS) {
  const read = async ({ kind, metadata }) => {
    const { metadata: now, spec, status, data } = await k.api.get(pathOf(kind, metadata.namespace, metadata.name));
    return { name: now.name, uid: now.uid, annotations: now.annotations, spec, status, data };
  };
  return Promise.all(objects.map(read));
}

test('what release 0.1.0 stored opens whole, and a sweep changes none of it', async () => {
  const before = await stored();
  expect(await k.cliJson('repair')).toMatchObject({ failures: [] });
  expect(await stored()).toEqual(before);

  const leases = (await k.cliJson('list --all')).filter(({ namespace }) => namespace === 'default');
  expect(leases.map(({ name, outsidePort, pool, state }) => `${name} ${outsidePort} ${pool} ${state}`)).toEqual([
    'blog 53 default bound',
    'blog 80 default bound',
    'blog 443 default bound',
    'by-binding 10080 rootless bound',
    'by-binding 5000 rootless bound',
    'by-network 8443 direct bound',
    'by-pod 8080 pods bound',
    'game 2222 default bound',
    'game 2456 default bound',
    'game 2457 default bound',
    'gone 20001 default remembered',
    'shop 20000 default bound',
    'theirs 8000 default foreign',
  ]);
  const bindings = await new BindingRecord(k.api, NAMESPACE, 'rootless').load();
  expect(bindings.map(({ holder, spec }) => `${holder} ${spec.parentPort}/${spec.proto}`).sort()).toEqual([
    ' 7443/tcp',
    'default/by-binding 10080/tcp',
    'default/by-binding 5000/udp',
  ]);
});

test('the records, pins and companions that commit 5a5151e stored open whole, and a sweep moves nothing', async () => {
  await k.reset();
  const objects = fixture('later-objects.json');
  // A place in line belongs to one Service's creation time, which the API server gives anew too.
  const waiting = objects.pop();
  await store(objects);
  const created = Date.parse((await k.get('shop')).metadata.creationTimestamp);
  waiting.data['waiting.v1.json'] = waiting.data['waiting.v1.json'].replace(/(?<="created":)\d+/, created);
  await store([waiting]);
  objects.push(waiting);
  const essentials = async () => [
    await k.blocks().then((blocks) => blocks.map(({ data }) => data)),
    await Promise.all(
      ['blog', 'shop', 'game'].map(async (name) => [ingress(await k.get(name)), (await k.companion(name)).spec.ports]),
    ),
    (await stored(objects.filter(({ metadata }) => /-outside$|-waiting$|-router-/.test(metadata.name)))).map(
      ({ data }) => data,
    ),
  ];
  const before = await essentials();
  const node = parseRecord(objects.find(({ metadata }) => metadata.name === 'portlease-node-node'));
  expect(node.mappings).toMatchObject([{ port: 25565, holder: 'default/game', via: 'PCP' }]);
  expect((await k.cli('list --all')).stdout).toMatch(/\(a program on node node\) +6443\/TCP/);
  expect(await k.cliJson('repair')).toMatchObject({ failures: [] });
  expect(await essentials()).toEqual(before);
  expect(before[0].map(({ pinned }) => pinned)).toContain('2222/TCP');
  expect(before[2]).toHaveLength(3);
});

test('all that 0.2.0 stored opens whole. No port moves, and only the names end that let a visitor past a login or say no', async () => {
  await k.reset();
  await Promise.all([installTraefikClass(k), installDnsCrd(k)]);
  const objects = fixture('objects.json', '0.2.0');
  const named = (name) => objects.find(({ metadata }) => metadata.name === name);
  // The node goes on renewing its mapping.
  const { data } = named('portlease-node-node');
  data['used-ports.v1.json'] = data['used-ports.v1.json'].replace(/(?<="until":)\d+/, Date.now() + 600_000);
  await store(objects);
  const ofKind = (...kinds) => objects.filter(({ kind }) => kinds.includes(kind));
  const essentials = async () => ({
    leases: (await k.held()).filter((lease) => !lease.includes(' reserved ')),
    services: (await stored(ofKind('Service'))).map(({ name, uid, spec, status }) => [
      name,
      uid,
      spec,
      status.loadBalancer.ingress[0].ports,
    ]),
    outputs: await stored(
      objects.filter(({ metadata }) => /^(shop|game|turn|photos)-outside$|-router-/.test(metadata.name)),
    ).then((all) => all.map(({ uid, spec, data }) => [uid, spec, data])),
  });
  const before = await essentials();
  expect(before.outputs).toHaveLength(7);
  expect((await k.get('open')).metadata.annotations).toHaveProperty(['portlease.dev/inherits']);

  await expect.poll(() => k.cliJson('repair')).toMatchObject({ repairs: [], failures: [] });
  expect(await essentials()).toEqual(before);
  const shownFirst = async (name) => Object.values(ingress(await k.get(name))[0])[0];
  expect(await Promise.all(['shop', 'photos', 'game', 'wiki', 'unnamed'].map(shownFirst))).toEqual([
    'shop.local',
    'pictures.local',
    '192.0.3.1',
    ADDRESS,
    ADDRESS,
  ]);
  const record = async (name, key) => JSON.parse((await k.api.get(pathOf('ConfigMap', NAMESPACE, name))).data[key]);
  expect(
    (await record('portlease-names', 'names.v1.json')).flatMap(({ name, heldUntil }) => (heldUntil ? [] : name)).sort(),
  ).toEqual(['_minecraft._tcp.mc.games.example.org', 'mc.games.example.org', 'pictures.local', 'shop.local']);
  expect((await record('portlease-waiting', 'waiting.v1.json')).map(({ holder }) => holder)).toEqual([
    'default/patient',
  ]);

  await k.delete('lan');
  await k.cli('repair');
  expect(await k.served('open')).toEqual([20006]);
});

test("0.2.0's tunnel folder opens with its keys, addresses and port", async () => {
  const folder = join(k.plane.folder, 'tunnel');
  cpSync(fixturePath('tunnel', '0.2.0'), folder, { recursive: true });
  const settings = () =>
    ['vps.conf', 'node-node.conf'].map((name) =>
      readFileSync(join(folder, name), 'utf8').match(/^(\w+Key|Address|ListenPort|Endpoint) = .*/gm),
    );
  const before = settings();
  expect(await k.cli(`tunnel --endpoint vps.example.org --out ${folder}`)).toMatchObject({ code: 0 });
  expect([settings(), before.flat().length > 6]).toEqual([before, true]);
});

test('every command, flag, route, JSON field, exit code, metric, Helm value and export of each release is still there', async () => {
  // With these and the webhook, doctor has no finding.
  for (const object of baseObjects(NAMESPACE)) await k.api.apply(pathOfObject(object), object);
  // As the first sweep after an upgrade does, this gives the companions the label that keeps them out of backups.
  await k.cli('repair');
  const [{ url }] = await Promise.all([k.serve(['--no-watch'], { tls: [] }), k.run(null, ['--no-watch'])]);
  const current = await publicInterface(k, url);
  const missing = ['0.1.0', '0.2.0']
    .flatMap((release) => Object.entries(fixture('interface.json', release)))
    .flatMap(([part, names]) =>
      names.filter((name) => !current[part].includes(name)).map((name) => `${part}: ${name}`),
    );
  expect(missing).toEqual([]);
});
