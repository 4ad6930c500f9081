// This folder has the objects that portlease writes for a host name: its routes, and its request for multicast DNS.

import type { ClusterState } from '../../../shared/allocator/cluster-state.js';
import { PUBLISHED_LABEL } from '../../../shared/annotations/names.js';
import type { Service } from '../../../shared/kube/objects.js';
import type { Problem } from '../../../shared/model/problem.js';
import type { Content, Output, OutputKind, Wanted } from '../../../shared/outputs/output.js';
import { assignedName, hostRequestOf, PUBLIC_LABEL } from '../annotations.js';
import { keepsHostName } from '../choose.js';
import type { HostName, Scheme } from '../host-name.js';
import { routed } from '../host-name.js';
import { routeKindOf } from '../routes/kinds.js';

/** What is particular to one kind of route. */
export interface RouteOutput extends OutputKind {
  /** It leads to the Service's port for this scheme. */
  scheme: Scheme;
  /** Missing if this name needs no route of this kind. */
  contentFor(service: Service, hostName: HostName | undefined, stored?: Output): Content | undefined;
  /** What the controller has made of the stored route. */
  verdictOn(stored: Output, hostName: HostName): Verdict;
}

export interface Verdict {
  /** The scheme of the URL to show. Missing while none may be shown. */
  shownAs?: Scheme;
  /** Whether the name may take the place of the addresses in the Service's status. */
  isLive: boolean;
  /** Why the controller has not taken it. With `isAwaited`, it may only need a moment more. */
  problem?: Problem;
  isAwaited?: boolean;
}

interface RouteOptions extends Pick<RouteOutput, 'scheme' | 'verdictOn' | 'apiVersion' | 'olderApiVersion' | 'kind'> {
  /** The route that sends the name to this port of the Service. */
  write(backend: { name: string; port: number }, hostName: HostName, stored?: Output): Content;
}

/** An output that routes a Service's host name. It is written where the pool's controller takes this kind. */
export function routeOutput({
  apiVersion,
  olderApiVersion,
  kind,
  scheme,
  write,
  verdictOn,
}: RouteOptions): RouteOutput {
  const contentFor: RouteOutput['contentFor'] = ({ metadata }, given, stored) => {
    const hostName = routed(given);
    const port = hostName?.ports[scheme];
    if (!port || hostName.controller.routeKinds[scheme] !== kind) return undefined;
    const content = write({ name: metadata.name, port }, hostName, stored);
    return { ...content, labels: { ...content.labels, [PUBLIC_LABEL]: hostName.mayBePublic ? 'true' : null } };
  };
  return {
    subject: `its ${kind}`,
    apiVersion,
    olderApiVersion,
    kind,
    label: PUBLISHED_LABEL,
    isInUse: usesHostNames,
    routesName: true,
    needsNoWatch: true,
    noCrd: () => ({ code: 'no-route-crd', kind }),
    isAskedFor: mayHaveName,
    scheme,
    contentFor,
    verdictOn,
    whileCloseOnly: keepRoute,
    namesIn: ({ spec }) => {
      const route = { metadata: { name: '' }, spec };
      return routeKindOf({ apiVersion, kind })?.read(route).hosts.filter(Boolean) ?? [];
    },
  };
}

/** The `whileCloseOnly` of each output that a host name needs. */
export function keepRoute(service: Service, isOpen: boolean): Wanted {
  return isOpen && keepsHostName(service) ? 'keep' : undefined;
}

/** Whether these Services may have, or want, the outputs that only host names need. */
export function usesHostNames({ routing, names }: ClusterState, services: Service[]): boolean {
  return routing !== undefined || names.all.some(({ route }) => route) || services.some(assignedName);
}

export function mayHaveName(service: Service, { routing }: ClusterState): boolean {
  return routing !== undefined && hostRequestOf(service) !== undefined;
}
