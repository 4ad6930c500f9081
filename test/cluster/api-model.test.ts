import { expect, test } from 'vitest';
import { LOAD_BALANCERS } from '../../shared/cluster/list-services.js';
import { isConflict } from '../../shared/kube/api-error.js';
import { writeConfigMap } from '../../shared/kube/config-maps.js';
import { versionNumber } from '../../shared/kube/objects.js';
import { pathOf, statusPath } from '../../shared/kube/paths.js';
import { statusManagersOf } from '../../shared/kube/service.js';
import { ApiModel } from '../simulation/api-model.js';
import { Host } from '../simulation/host.js';
import { Scheduler } from '../simulation/scheduler.js';
import { randomFrom } from '../soak/random.js';
import { MERGE, NAMESPACE } from '../support/client.js';
import { portsOf, service } from '../support/services.js';
import { ADDRESS, withCluster } from '../support/test-cluster.js';

let k;
withCluster((cluster) => {
  k = cluster;
});

const SERVICES = pathOf('Service', 'default');
const CONFIG_MAPS = pathOf('ConfigMap', NAMESPACE);
const VIP = { loadBalancer: { ingress: [{ ip: ADDRESS, ipMode: 'VIP' }] } };

/** What portlease and the observer read of an object. Versions and uids are numbered in the order that they appear. */
function viewer() {
  const numbered = new Map();
  const number = (text) => numbered.get(text) ?? numbered.set(text, numbered.size).get(text);
  return ({ metadata, spec, status, data }) => {
    const { clusterIP: _, clusterIPs: __, ...rest } = spec ?? {};
    const { name, namespace, labels, annotations, ownerReferences, uid, resourceVersion } = metadata;
    const identity = { uid: number(uid), version: number(resourceVersion), writers: statusManagersOf({ metadata }) };
    return { name, namespace, labels, annotations, ownerReferences, ...identity, spec: rest, status, data };
  };
}

/** Makes each kind of call that portlease and the workload make. Returns all answers, and then all watch events. */
async function transcriptOf(api) {
  const view = viewer();
  const transcript = [];
  const step = async (name, call) => {
    const reply = await call.catch((error) => error);
    const seen =
      reply instanceof Error ? { conflict: isConflict(reply), code: reply.code } : [reply ?? []].flat().map(view);
    transcript.push([name, seen]);
    return reply;
  };
  const edit = (name, body) => api.call('PATCH', `${SERVICES}/${name}`, { body, contentType: MERGE });
  const { resourceVersion } = (await api.call('GET', CONFIG_MAPS)).metadata;
  const manifest = service('a', [80, '53/UDP'], {
    allocateLoadBalancerNodePorts: false,
    loadBalancerSourceRanges: [],
    externalIPs: null,
    labels: { mine: 'yes' },
  });
  const path = `${SERVICES}/a`;

  await step('a missing object', api.get(path));
  const created = await step('a create, whose status is dropped', api.create(SERVICES, { ...manifest, status: VIP }));
  await step('a second create', api.create(SERVICES, manifest));
  const annotated = { metadata: { annotations: { note: 'x' } }, spec: { selector: { app: 'other' } }, status: VIP };
  const shown = await step(
    'a status patch, which keeps metadata and drops spec',
    api.patch(statusPath(path), created, annotated),
  );
  await step('a patch of an old version', api.patch(path, created, { spec: { sessionAffinity: 'None' } }));
  await step(
    'a patch that changes nothing',
    api.patch(path, shown, { spec: { sessionAffinity: 'None' }, status: null }),
  );
  await step(
    'a patch that replaces a list and removes a key',
    edit('a', { metadata: { annotations: { note: null } }, spec: { ports: portsOf([81]) } }),
  );
  await step('a list by type', api.list(SERVICES, { query: { ...LOAD_BALANCERS, labelSelector: 'mine' } }));
  await step('a change of type, which clears the status', edit('a', { spec: { type: 'ClusterIP' } }));
  await step(
    'a list of the others',
    api.list(SERVICES, { query: { fieldSelector: 'spec.type!=LoadBalancer', labelSelector: 'mine=yes' } }),
  );
  const last = await step(
    'a change back',
    edit('a', { spec: { type: 'LoadBalancer', allocateLoadBalancerNodePorts: false } }),
  );
  await step('a delete of an old version', api.delete(path, shown));
  const deleted = await api.call('DELETE', path);
  transcript.push([
    'the reply to a delete',
    deleted.kind,
    versionNumber(deleted.metadata) >= versionNumber(last.metadata),
  ]);
  await step('a patch of a deleted object', api.patch(statusPath(path), last, { status: VIP }));
  await step('the same name again', api.create(SERVICES, manifest));
  await step('a patch of the earlier object', api.patch(statusPath(path), last, { status: VIP }));
  await step('a delete of the earlier object', api.delete(path, last));

  const block = (stored, leases) => ({
    metadata: { ...stored?.metadata, name: 'block', namespace: NAMESPACE, labels: { mine: 'yes' } },
    data: { leases },
  });
  const write = async (stored, leases) =>
    api.get(`${CONFIG_MAPS}/${(await writeConfigMap(api, block(stored, leases))).metadata.name}`);
  const first = await step('a new ConfigMap', write(undefined, 'one'));
  const second = await step('a replace', write(first, 'two'));
  await step('a replace of an old version', write(first, 'three'));
  await step('a replace with no version', api.call('PUT', `${CONFIG_MAPS}/block`, { body: block(undefined, 'four') }));
  await step('a list by name', api.list(CONFIG_MAPS, { query: { fieldSelector: 'metadata.name=block' } }));
  await step('an unconditional delete', api.delete(`${CONFIG_MAPS}/block`));
  await step('a replace of a deleted object', write(second, 'five'));
  await step('a kind with no CRD', api.list(pathOf('DNSEndpoint')));

  for (const [collection, selector] of [
    [SERVICES, LOAD_BALANCERS],
    [CONFIG_MAPS, { labelSelector: 'mine' }],
  ]) {
    const query = { ...selector, watch: 'true', resourceVersion, timeoutSeconds: '1' };
    for await (const { type, object } of api.transport.stream(collection, {
      query,
      signal: new AbortController().signal,
    }))
      if (type !== 'BOOKMARK') transcript.push([type, view(object)]);
  }
  return transcript;
}

test("the simulation's model answers as the real API server does", async () => {
  await k.namespace(NAMESPACE);
  const scheduler = new Scheduler();
  const { api } = new Host({ scheduler, model: new ApiModel(() => scheduler.now), random: randomFrom(1) });
  expect(await scheduler.run(transcriptOf(api))).toEqual(await transcriptOf(k.api));
});
