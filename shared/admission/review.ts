import type { Service } from '../kube/objects.js';
import { warnOfMoves } from '../messages/ports.js';
import type { Placement } from '../model/placement.js';
import type { Pool } from '../model/pool.js';
import type { Valid } from '../schemas/validate.js';
import { validate } from '../schemas/validate.js';
import { printable } from '../util/errors.js';
import { decodeText, parseJson } from '../util/text.js';

export type AdmissionRequest = Valid<'admissionReview'>['request'];

export interface Verdict {
  /** The message of a denial. */
  denial?: string;
  warnings: string[];
  /** The command that lists the warnings that don't fit. */
  seeAlso?: string;
  /** Ports that this request moves. Each becomes a warning too. */
  moves?: Placement[];
  pool?: Pool;
  /** portlease's annotations as they should be stored. `undefined` removes one. */
  annotations?: Record<string, string | undefined>;
}

export function parseReview(body: Buffer): AdmissionRequest {
  return validate('admissionReview', parseJson(decodeText(body), 'an AdmissionReview'), 'an AdmissionReview').request;
}

const MAX_WARNINGS = 10;
/** The API server passes on 4,096 characters of warnings. */
const MAX_CONFIG_WARNINGS = 30;
const WARNING_LENGTH = 119;

export function warningsOf({ warnings, moves = [], pool }: Verdict): string[] {
  return [...warnings, ...warnOfMoves(moves, pool)];
}

export function reviewReply(request: AdmissionRequest, verdict: Verdict): object {
  const { denial, annotations, seeAlso = 'portlease explain' } = verdict;
  const warnings = warningsOf(verdict);
  const patch = annotations ? annotationPatch((request.object as Service).metadata.annotations, annotations) : [];
  const most = verdict.seeAlso ? MAX_CONFIG_WARNINGS : MAX_WARNINGS;
  const more = warnings.length - most;
  const listed = more > 0 ? [...warnings.slice(0, most), `and ${more} more: see ${seeAlso}`] : warnings;
  return {
    apiVersion: 'admission.k8s.io/v1',
    kind: 'AdmissionReview',
    response: {
      uid: request.uid,
      allowed: denial === undefined,
      ...(denial !== undefined && { status: { code: 403, reason: 'Forbidden', message: printable(denial) } }),
      ...(listed.length > 0 && { warnings: listed.map(shortened) }),
      ...(patch.length > 0 && { patchType: 'JSONPatch', patch: Buffer.from(JSON.stringify(patch)).toString('base64') }),
    },
  };
}

function shortened(warning: string): string {
  const line = printable(warning);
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
