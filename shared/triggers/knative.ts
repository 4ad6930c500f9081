import { Schema } from '../schema.js';
import type { ObjectRef } from './subjects.js';

export const KNATIVE_TYPE = /^dev\.knative\.apiserver\.(resource|ref)\.(add|update|delete)$/;

interface Named {
  namespace?: string;
  name?: string;
}

const names = { namespace: { type: 'string' }, name: { type: 'string' } };
const schema = new Schema<Named & { apiVersion?: string; kind?: string; metadata?: Named }>({
  type: 'object',
  properties: {
    ...names,
    apiVersion: { type: 'string' },
    kind: { type: 'string' },
    metadata: { type: 'object', properties: names },
  },
});

/** An ApiServerSource event's data: the whole object, or a reference to it. */
export function knativeObjects(data: unknown): ObjectRef[] {
  const object = schema.check(data, 'an object or a reference to one');
  const { apiVersion = 'v1', kind = 'Service' } = object;
  const { namespace, name } = object.metadata ?? object;
  // Knative has a kind named Service too.
  return apiVersion === 'v1' || apiVersion === 'apps/v1'
    ? [{ resource: `${kind.toLowerCase()}s`, namespace, name }]
    : [];
}
