import type { IncomingHttpHeaders } from 'node:http';
import { InputError, quote } from '../leasing/input-error.js';
import { parseJson, Schema } from '../schema.js';
import { auditMentions } from './audit.js';
import { gkeMentions, PUBSUB_TYPE } from './gke.js';
import { KNATIVE_TYPE, knativeMentions } from './knative.js';
import { EVERYTHING, type Mention } from './subjects.js';

const structured = new Schema<{ type: string; data?: unknown; data_base64?: string }>({
  type: 'object',
  required: ['specversion', 'type'],
  properties: { specversion: { type: 'string' }, type: { type: 'string' }, data_base64: { type: 'string' } },
});

/** The objects that a trigger's request is about, whichever format it has. */
export function mentionsIn(headers: IncomingHttpHeaders, bytes: Buffer, ownCluster?: string): Mention[] {
  const body = bytes.length > 0 ? parseJson(bytes, 'an event') : undefined;
  const binaryType = headers['ce-type'];
  if (typeof binaryType === 'string') return cloudEventMentions(binaryType, body, ownCluster);

  const fields = typeof body === 'object' && body !== null ? body : {};
  if ('specversion' in fields) {
    const { type, data, data_base64 } = structured.check(body, 'a CloudEvent');
    return cloudEventMentions(
      type,
      data_base64 ? parseJson(Buffer.from(data_base64, 'base64'), "an event's data") : data,
      ownCluster,
    );
  }
  if ('kind' in fields && fields.kind === 'EventList') return auditMentions(body);
  if ('message' in fields) return gkeMentions(body, ownCluster);
  throw new InputError('this is not an event: send a CloudEvent, a Pub/Sub push or an audit EventList');
}

function cloudEventMentions(type: string, data: unknown, ownCluster?: string): Mention[] {
  if (KNATIVE_TYPE.test(type)) return knativeMentions(data);
  if (type === PUBSUB_TYPE) return gkeMentions(data, ownCluster);
  if (type === 'dev.knative.sources.ping') return [EVERYTHING];
  throw new InputError(
    `portlease does not know the event type ${quote(type)}: send those of an ApiServerSource or Pub/Sub`,
  );
}
