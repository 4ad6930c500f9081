import { Schema } from '../schema.js';
import type { ObjectRef } from './subjects.js';

export const WRITE_VERBS = ['create', 'update', 'patch', 'delete', 'deletecollection'];

interface AuditEvent {
  verb: string;
  stage?: string;
  objectRef?: Partial<ObjectRef> & { apiGroup?: string };
  responseStatus?: { code?: number };
}

const text = { type: 'string' };
const schema = new Schema<{ items: AuditEvent[] }>({
  type: 'object',
  required: ['items'],
  properties: {
    items: {
      type: 'array',
      items: {
        type: 'object',
        required: ['verb'],
        properties: {
          verb: text,
          stage: text,
          objectRef: { type: 'object', properties: { resource: text, namespace: text, name: text, apiGroup: text } },
          responseStatus: { type: 'object', properties: { code: { type: 'integer' } } },
        },
      },
    },
  },
});

/** A batch from the API server's audit webhook. */
export function auditObjects(body: unknown): ObjectRef[] {
  return schema.check(body, 'an audit EventList').items.flatMap(({ verb, stage, objectRef, responseStatus }) => {
    const { resource, namespace, name, apiGroup } = objectRef ?? {};
    // A write that ended in a 5xx may have taken effect all the same.
    const refused = Math.floor((responseStatus?.code ?? 200) / 100) === 4;
    const counts =
      WRITE_VERBS.includes(verb) && stage !== 'RequestReceived' && !refused && (!apiGroup || apiGroup === 'apps');
    return counts && resource ? [{ resource, namespace, name }] : [];
  });
}
