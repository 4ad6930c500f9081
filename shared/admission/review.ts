import type { Service } from '../kube/service.js';
import { parseJson, Schema } from '../schema.js';

export interface AdmissionRequest {
  uid: string;
  operation: string;
  kind?: { group?: string; kind?: string };
  subResource?: string;
  namespace?: string;
  dryRun?: boolean;
  object?: unknown;
  oldObject?: unknown;
}

export interface Verdict {
  /** The message of a denial. */
  denial?: string;
  warnings: string[];
  /** portlease's annotations as they should be stored. `undefined` removes one. */
  annotations?: Record<string, string | undefined>;
}

const text = { type: 'string' };
const texts = { type: 'object', additionalProperties: text };

const review = new Schema<{ request: AdmissionRequest }>({
  type: 'object',
  required: ['apiVersion', 'kind', 'request'],
  properties: {
    apiVersion: { const: 'admission.k8s.io/v1' },
    kind: { const: 'AdmissionReview' },
    request: {
      type: 'object',
      required: ['uid', 'operation'],
      properties: {
        uid: text,
        operation: text,
        namespace: text,
        subResource: text,
        kind: { type: 'object' },
        dryRun: { type: 'boolean' },
      },
    },
  },
});

export const serviceSchema = new Schema<Service>({
  type: 'object',
  required: ['metadata', 'spec'],
  properties: {
    metadata: {
      type: 'object',
      properties: { name: text, generateName: text, namespace: text, labels: texts, annotations: texts },
    },
    spec: {
      type: 'object',
      properties: {
        type: text,
        loadBalancerClass: text,
        loadBalancerIP: text,
        loadBalancerSourceRanges: { type: 'array', items: text },
        selector: texts,
        ports: {
          type: 'array',
          items: { type: 'object', properties: { name: text, port: { type: 'integer' }, protocol: text } },
        },
      },
    },
  },
});

export function parseReview(body: Buffer): AdmissionRequest {
  return review.check(parseJson(body, 'an AdmissionReview'), 'an AdmissionReview').request;
}

const MAX_WARNINGS = 10;
const WARNING_LENGTH = 119;

export function reviewReply(request: AdmissionRequest, { denial, warnings, annotations }: Verdict): object {
  const patch = annotations ? annotationPatch((request.object as Service).metadata.annotations, annotations) : [];
  const more = warnings.length - MAX_WARNINGS;
  const told = more > 0 ? [...warnings.slice(0, MAX_WARNINGS), `and ${more} more: see portlease explain`] : warnings;
  return {
    apiVersion: 'admission.k8s.io/v1',
    kind: 'AdmissionReview',
    response: {
      uid: request.uid,
      allowed: denial === undefined,
      ...(denial !== undefined && { status: { code: 403, reason: 'Forbidden', message: denial } }),
      ...(told.length > 0 && { warnings: told.map(shortened) }),
      ...(patch.length > 0 && { patchType: 'JSONPatch', patch: Buffer.from(JSON.stringify(patch)).toString('base64') }),
    },
  };
}

function shortened(warning: string): string {
  const line = warning.replace(/\p{Cc}+/gu, ' ');
  return line.length > WARNING_LENGTH ? `${line.slice(0, WARNING_LENGTH - 3)}...` : line;
}

function annotationPatch(
  present: Record<string, string> | undefined,
  wanted: Record<string, string | undefined>,
): object[] {
  const steps = Object.entries(wanted).flatMap(([key, value]) => {
    const path = `/metadata/annotations/${key.replaceAll('/', '~1')}`;
    if (present?.[key] === value) return [];
    return value === undefined ? { op: 'remove', path } : { op: 'add', path, value };
  });
  return steps.length > 0 && !present ? [{ op: 'add', path: '/metadata/annotations', value: {} }, ...steps] : steps;
}
