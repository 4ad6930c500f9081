// The annotations of the config's `routeAnnotations`, which portlease puts on each Ingress that it makes.

import type { FieldPath } from '../../shared/config/documents.js';
import { at, FieldError } from '../../shared/config/fields.js';
import { annotationOf, isHostName } from '../../shared/kube/service.js';
import type { Content, Output } from '../../shared/outputs/output.js';
import { InputError, quote } from '../../shared/util/errors.js';
import { CLUSTER_ISSUER, ENTRY_POINTS, INGRESS_CLASS } from './annotations.js';

/** On a route: the keys that came from the config, so that one is removed from the route when it leaves the config. */
const CONFIGURED_KEYS = 'portlease.dev/configured-annotations';
/** On a route that has such keys. The policy portlease-route-annotations selects it, and compares them with the config. */
const ANNOTATED_LABEL = 'portlease.dev/annotated';

const MAX_ANNOTATIONS = 32;
const MAX_LENGTH = 4096;

/** The keys that portlease sets itself, each with what to do in its place. */
const TAKEN: Record<string, string> = {
  [INGRESS_CLASS]: 'set hostNames.ingressClass',
  [ENTRY_POINTS]: 'remove it, since each route must be on web and websecure',
  [CLUSTER_ISSUER]: 'set hostNames.clusterIssuer',
  'cert-manager.io/issuer': 'set hostNames.clusterIssuer',
};

/** YAML reads an unquoted `true` or `10` as no string, and an annotation must be one. */
export function routeAnnotationsAt(
  path: FieldPath,
  written: Record<string, unknown> = {},
): Record<string, string> | undefined {
  const entries = Object.entries(written).map(([key, value]) => [at([...path, key], () => parseKey(key)), `${value}`]);
  if (entries.length > MAX_ANNOTATIONS || entries.flat().join('').length > MAX_LENGTH)
    throw new FieldError(
      path,
      `it may have ${MAX_ANNOTATIONS} annotations and ${MAX_LENGTH} characters: move the rest to the controller's own config`,
    );
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

function parseKey(written: string): string {
  const key = written.trim();
  // Kubernetes checks a key in lower case, and Traefik reads its own in any case.
  const lowerCase = key.toLowerCase();
  const [, prefix, name] = /^(?:([^/]+)\/)?([a-z0-9](?:[-\w.]{0,61}[a-z0-9])?)$/.exec(lowerCase) ?? [];
  if (!name || (prefix !== undefined && !isHostName(prefix)))
    throw new InputError(`${quote(written)} is not an annotation's key: write it like example.org/name`);
  if (prefix === 'portlease.dev') throw new InputError(`${key} means nothing on a route: put it on a Service`);
  if (Object.hasOwn(TAKEN, lowerCase)) throw new InputError(`portlease sets ${key} itself: ${TAKEN[lowerCase]}`);
  return key;
}

/** The metadata that gives a route these annotations, and takes off those that an earlier config had. */
export function configuredMetadata(
  configured: Record<string, string> | undefined,
  stored: Output | undefined,
): Required<Pick<Content, 'annotations' | 'labels'>> {
  const earlier = (stored && annotationOf(stored, CONFIGURED_KEYS)?.split(',')) ?? [];
  return {
    labels: { [ANNOTATED_LABEL]: configured ? 'true' : null },
    annotations: {
      ...Object.fromEntries(earlier.map((key) => [key, null])),
      ...configured,
      [CONFIGURED_KEYS]: configured ? Object.keys(configured).sort().join() : null,
    },
  };
}

/** Whether the stored route lacks one of the config's annotations, which may be its login. */
export function lacksConfigured(stored: Output, { annotations = {} }: Content): boolean {
  const keys = annotations[CONFIGURED_KEYS]?.split(',') ?? [];
  return keys.some((key) => stored.metadata.annotations?.[key] !== annotations[key]);
}
