import { INGRESS_CLASS, OUTPUT_SUFFIX, PUBLIC_LABEL, PUBLISHED_LABEL } from '../annotations/names.js';
import type { KubeIngress, KubeObject } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { annotationOf, isHostName, isServiceKey, keyOf } from '../kube/service.js';
import type { IngressController } from '../model/host-name.js';
import type { RouteContent, RouteKind } from './kinds.js';

/** All that portlease keeps of a route. */
export interface Route extends Pick<RouteContent, 'hosts' | 'backends'> {
  of: RouteKind;
  /** `namespace/name`. */
  key: string;
  className?: string;
  /** The Gateways that have accepted it. For a route of portlease's, those that it asks for. */
  gateways?: string[];
  /** Set on a route that portlease wrote: the Service whose name it carries. */
  writtenFor?: ServiceKey;
  /** Set on one of those whose name may answer visitors from the Internet. */
  mayBePublic?: boolean;
}

const MAX_GATEWAYS = 8;
const MAX_KEY_LENGTH = 317;

export function routeIn(of: RouteKind, object: KubeObject): Route {
  const { hosts, backends, parents, acceptedBy } = of.read(object);
  const { labels = {} } = object.metadata;
  const key = keyOf(object);
  const isOwn = labels[PUBLISHED_LABEL] !== undefined && key.endsWith(OUTPUT_SUFFIX);
  const className = (object as KubeIngress).spec?.ingressClassName ?? annotationOf(object, INGRESS_CLASS);
  const names = hosts
    .map((host) => host.toLowerCase().replace(/\.$/, ''))
    .filter((host) => isHostName(host.replace(/^\*\./, '')));
  return {
    of,
    key,
    // Copied, since a slice of a rule would keep all of that rule in memory.
    hosts: [...new Set(names)].map((host) => Buffer.from(host).toString()),
    backends: [...new Set(backends.filter(isServiceKey))],
    className: typeof className === 'string' && isHostName(className) ? className : undefined,
    gateways:
      parents &&
      [...new Set(isOwn ? parents : acceptedBy)]
        .filter(({ length }) => length <= MAX_KEY_LENGTH)
        .slice(0, MAX_GATEWAYS),
    writtenFor: isOwn ? key.slice(0, -OUTPUT_SUFFIX.length) : undefined,
    mayBePublic: isOwn ? labels[PUBLIC_LABEL] !== undefined : undefined,
  };
}

/** As in "the Ingress default/shop". */
export function describeRoute({ of, key }: Route): string {
  return `${of.kind} ${key}`;
}

/** Whether this controller takes the route. */
export function isServedBy(
  { serves }: Pick<IngressController, 'serves'>,
  { of, className = '', gateways }: Route,
): boolean {
  if (gateways) return gateways.some((gateway) => serves.gateways.includes(gateway));
  return (of.kind === 'Ingress' ? serves.ingressClasses : serves.traefikClasses).includes(className);
}
