import { expect, test } from 'vitest';
import { helperName } from '../../shared/annotations/helper-objects.js';
import { objectsInEvent } from '../../shared/triggers/read.js';
import { targetsOf } from '../../shared/triggers/targets.js';

const base64 = (value) => Buffer.from(JSON.stringify(value)).toString('base64');
const read = ([type, body]) =>
  targetsOf(objectsInEvent(type ? { 'ce-type': type } : {}, Buffer.from(JSON.stringify(body)), 'zone/home'), 'own');

const REF = 'dev.knative.apiserver.ref.update';
const PUBSUB = 'google.cloud.pubsub.topic.v1.messagePublished';
const object = { apiVersion: 'v1', kind: 'Service', metadata: { namespace: 'a', name: 'b' } };
const ref = { apiVersion: 'v1', kind: 'Service', namespace: 'a', name: 'b' };
const gke = (method, path, cluster_name = 'home') => ({
  message: {
    data: base64({
      protoPayload: {
        methodName: `io.k8s.core.v1.services.${method}`,
        resourceName: `core/v1/namespaces/a/services${path}`,
      },
      resource: { labels: { project_id: 'p', location: 'zone', cluster_name } },
    }),
  },
});
const audit = (verb, name, code = 200) => ({
  kind: 'EventList',
  items: [
    {
      verb,
      stage: 'ResponseComplete',
      objectRef: { resource: 'services', namespace: 'a', name },
      responseStatus: { code },
    },
  ],
});

test.each([
  ['a binary resource event', ['dev.knative.apiserver.resource.add', object]],
  ['a binary reference event', [REF, ref]],
  [
    'a structured resource event',
    ['', { specversion: '1.0', type: 'dev.knative.apiserver.resource.delete', data: object }],
  ],
  ['a structured reference event in base64', ['', { specversion: '1.0', type: REF, data_base64: base64(ref) }]],
  ['a GKE entry as a CloudEvent', [PUBSUB, gke('delete', '/b')]],
  ['a GKE entry as a Pub/Sub push', ['', gke('status.patch', '/b/status')]],
  ['an audit batch', ['', audit('patch', 'b')]],
])('%s names its Service', (_, event) => {
  expect(read(event)).toEqual({ services: ['a/b'], helpers: [], everything: false });
});

test.each([
  ['deletecollection', ['', audit('deletecollection')]],
  ['generateName', ['', audit('create')]],
  ['a GKE entry with no name', [PUBSUB, gke('deletecollection', '')]],
  ['a node', [REF, { apiVersion: 'v1', kind: 'Node', name: 'n' }]],
  ['the config', [REF, { apiVersion: 'v1', kind: 'ConfigMap', namespace: 'own', name: 'portlease-config' }]],
])('%s starts a sweep', (_, event) => {
  expect(read(event).everything).toBe(true);
});

test.each([
  ['another cluster', [PUBSUB, gke('delete', '/b', 'work')]],
  ['a read', ['', audit('list')]],
  ['a refused write', ['', audit('create', 'b', 422)]],
  ["Knative's own kind of Service", [REF, { ...ref, apiVersion: 'serving.knative.dev/v1' }]],
  [
    'a ledger block',
    [REF, { apiVersion: 'v1', kind: 'ConfigMap', namespace: 'own', name: 'portlease-ledger-default-00000' }],
  ],
])('%s is ignored', (_, event) => {
  expect(read(event)).toEqual({ services: [], helpers: [], everything: false });
});

test("a forwarding pod's event names its DaemonSet", () => {
  const name = helperName('a/b');
  expect(read([REF, { apiVersion: 'v1', kind: 'Pod', namespace: 'own', name: `${name}-x7k2p` }]).helpers).toEqual([
    name,
  ]);
});

test('a name that would change a URL is malformed', () => {
  expect(() => read([REF, { ...ref, name: '../secrets/x' }])).toThrow("is not a Service's namespace and name");
});
