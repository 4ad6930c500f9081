import type { IncomingHttpHeaders } from 'node:http';
import { validate } from '../schemas/validate.js';
import { InputError, quote } from '../util/errors.js';
import { decodeText, parseJson } from '../util/text.js';
import { auditObjects } from './audit.js';
import { gkeObjects, PUBSUB_TYPE } from './gke.js';
import { KNATIVE_TYPE, knativeObjects } from './knative.js';
import type { ObjectRef } from './targets.js';
import { EVERYTHING } from './targets.js';

/** The objects that a trigger's request is about, whichever format it has. */
export function objectsInEvent(headers: IncomingHttpHeaders, bytes: Buffer, ownCluster?: string): ObjectRef[] {
  const body = bytes.length > 0 ? parseJson(decodeText(bytes), 'an event') : undefined;
  const binaryType = headers['ce-type'];
  if (typeof binaryType === 'string') return cloudEventObjects(binaryType, body, ownCluster);

  const fields = typeof body === 'object' && body !== null ? body : {};
  if ('specversion' in fields) {
    const { type, data, data_base64 } = validate('cloudEvent', body, 'a CloudEvent');
    return cloudEventObjects(
      type,
      data_base64 ? parseJson(decodeText(Buffer.from(data_base64, 'base64')), "an event's data") : data,
      ownCluster,
    );
  }
  if ('kind' in fields && fields.kind === 'EventList') return auditObjects(body);
  if ('message' in fields) return gkeObjects(body, ownCluster);
  throw new InputError('this is not an event: send a CloudEvent, a Pub/Sub push or an audit EventList');
}

function cloudEventObjects(type: string, data: unknown, ownCluster?: string): ObjectRef[] {
  if (KNATIVE_TYPE.test(type)) return knativeObjects(data);
  if (type === PUBSUB_TYPE) return gkeObjects(data, ownCluster);
  if (type === 'dev.knative.sources.ping') return [EVERYTHING];
  throw new InputError(
    `portlease does not know the event type ${quote(type)}: send those of an ApiServerSource or Pub/Sub`,
  );
}
