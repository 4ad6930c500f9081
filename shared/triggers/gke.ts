import { validate } from '../schemas/validate.js';
import { decodeText, parseJson } from '../util/text.js';
import { WRITE_VERBS } from './audit.js';
import type { ObjectRef } from './targets.js';

export const PUBSUB_TYPE = 'google.cloud.pubsub.topic.v1.messagePublished';

/** A GKE audit entry in a Pub/Sub message. `ownCluster` is `NAME`, `LOCATION/NAME` or `PROJECT/LOCATION/NAME`. */
export function gkeObjects(data: unknown, ownCluster?: string): ObjectRef[] {
  const decoded = Buffer.from(validate('pubSubMessage', data, 'a Pub/Sub message').message.data, 'base64');
  const { protoPayload, resource: origin } = validate(
    'gkeLogEntry',
    parseJson(decodeText(decoded), 'a log entry'),
    'an audit log entry',
  );
  const { project_id, location, cluster_name } = origin?.labels ?? {};
  if (ownCluster && !`/${project_id}/${location}/${cluster_name}`.endsWith(`/${ownCluster}`)) return [];

  const [, resource, verb = ''] =
    /^io\.k8s\.(?:core|apps)\.v1\.([a-z]+)\.(?:status\.)?([a-z]+)$/.exec(protoPayload.methodName) ?? [];
  if (!resource || !WRITE_VERBS.includes(verb)) return [];
  const [, namespace, name] =
    /^[^/]+\/v1\/(?:namespaces\/([^/]+)\/)?[^/]+(?:\/([^/]+))?/.exec(protoPayload.resourceName ?? '') ?? [];
  return [{ resource, namespace, name }];
}
