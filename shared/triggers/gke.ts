import { parseJson, Schema } from '../schema.js';
import { WRITE_VERBS } from './audit.js';
import type { ObjectRef } from './subjects.js';

export const PUBSUB_TYPE = 'google.cloud.pubsub.topic.v1.messagePublished';

interface LogEntry {
  protoPayload: { methodName: string; resourceName?: string };
  resource?: { labels?: { project_id?: string; location?: string; cluster_name?: string } };
}

const text = { type: 'string' };
const message = new Schema<{ message: { data: string } }>({
  type: 'object',
  required: ['message'],
  properties: { message: { type: 'object', required: ['data'], properties: { data: text } } },
});
const logEntry = new Schema<LogEntry>({
  type: 'object',
  required: ['protoPayload'],
  properties: {
    protoPayload: { type: 'object', required: ['methodName'], properties: { methodName: text, resourceName: text } },
    resource: { type: 'object', properties: { labels: { type: 'object', additionalProperties: text } } },
  },
});

/** A GKE audit entry in a Pub/Sub message. `ownCluster` is `NAME`, `LOCATION/NAME` or `PROJECT/LOCATION/NAME`. */
export function gkeObjects(data: unknown, ownCluster?: string): ObjectRef[] {
  const decoded = Buffer.from(message.check(data, 'a Pub/Sub message').message.data, 'base64');
  const { protoPayload, resource: origin } = logEntry.check(parseJson(decoded, 'a log entry'), 'an audit log entry');
  const { project_id, location, cluster_name } = origin?.labels ?? {};
  if (ownCluster && !`/${project_id}/${location}/${cluster_name}`.endsWith(`/${ownCluster}`)) return [];

  const [, resource, verb = ''] =
    /^io\.k8s\.(?:core|apps)\.v1\.([a-z]+)\.(?:status\.)?([a-z]+)$/.exec(protoPayload.methodName) ?? [];
  if (!resource || !WRITE_VERBS.includes(verb)) return [];
  const [, namespace, name] =
    /^[^/]+\/v1\/(?:namespaces\/([^/]+)\/)?[^/]+(?:\/([^/]+))?/.exec(protoPayload.resourceName ?? '') ?? [];
  return [{ resource, namespace, name }];
}
