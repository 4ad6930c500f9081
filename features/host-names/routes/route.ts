import { OUTPUT_SUFFIX, PUBLISHED_LABEL } from '../../../shared/annotations/names.js';
import type { KubeIngress, KubeObject } from '../../../shared/kube/objects.js';
import type { ServiceKey } from '../../../shared/kube/service.js';
import { annotationOf, isHostName, isServiceKey, keyOf } from '../../../shared/kube/service.js';
import { INGRESS_CLASS, PUBLIC_LABEL } from '../annotations.js';
import type { Fields } from './fields.js';
import { hostsAmong, objectsAt } from './fields.js';
import type { RouteContent, RouteKind } from './kinds.js';

/** All that portlease keeps of a route. */
export interface Route extends RouteContent {
  of: RouteKind;
  /** `namespace/name`. */
  key: string;
  className?: string;
  /** Set on a route that portlease wrote: the Service whose name it carries. */
  writtenFor?: ServiceKey;
  /** Set on one of those whose name may answer visitors from the Internet. */
  mayBePublic?: boolean;
}

const NOTHING: RouteContent = { hosts: [], backends: [] };

/**
 * For an HTTP-01 challenge, cert-manager makes a second route with the host that is to be certified. That is no claim to
 * the name. Anyone can copy its label, so it must also have only a challenge's path.
 */
function isAcmeChallenge(route: KubeObject): boolean {
  if (route.metadata.labels?.['acme.cert-manager.io/http01-solver'] === undefined) return false;
  const rules = objectsAt(route, 'spec', 'rules');
  const pathsOf = (rule: Fields): unknown[] => [
    ...objectsAt(rule, 'http', 'paths').map(({ path }) => path),
    ...objectsAt(rule, 'matches').map((match) => objectsAt(match, 'path')[0]?.value),
  ];
  const isChallenge = (path: unknown): boolean => /^\/\.well-known\/acme-challenge\/[-\w]+$/.test(`${path}`);
  return rules.length > 0 && rules.map(pathsOf).every((paths) => paths.length > 0 && paths.every(isChallenge));
}

export function routeIn(of: RouteKind, object: KubeObject): Route {
  const { hosts, backends, parents, listenerSet } = isAcmeChallenge(object) ? NOTHING : of.read(object);
  const { labels = {} } = object.metadata;
  const key = keyOf(object);
  const isOwn = labels[PUBLISHED_LABEL] !== undefined && key.endsWith(OUTPUT_SUFFIX);
  const className = (object as KubeIngress).spec?.ingressClassName ?? annotationOf(object, INGRESS_CLASS);
  return {
    of,
    key,
    hosts: hostsAmong(hosts),
    backends: [...new Set(backends.filter(isServiceKey))],
    className: typeof className === 'string' && isHostName(className) ? className : undefined,
    // A Gateway may accept a route of portlease's at any moment, so that counts as served from the start.
    parents: isOwn ? parents?.map((parent) => ({ ...parent, isAccepted: true })) : parents,
    listenerSet,
    writtenFor: isOwn ? key.slice(0, -OUTPUT_SUFFIX.length) : undefined,
    mayBePublic: isOwn ? labels[PUBLIC_LABEL] !== undefined : undefined,
  };
}

/** As in "the Ingress default/shop". */
export function describeRoute({ of, key }: Route): string {
  return `${of.kind} ${key}`;
}

/** The Gateways that it names as its parents. */
export function gatewaysOf({ parents = [] }: Route): string[] {
  return [...new Set(parents.filter(({ kind }) => kind === 'Gateway').map(({ key }) => key))];
}

/** Whether it is of Gateway API and has no hosts of its own, so that it takes its listeners'. */
export function isHostless({ hosts, parents = [] }: Route): boolean {
  return hosts.length === 0 && parents.length > 0;
}
