import { publicUntil } from '../../shared/annotations/limits.js';
import { allPortsOf } from '../../shared/annotations/port-range.js';
import { satisfiesPatch } from '../../shared/kube/merge-patch.js';
import type { Service } from '../../shared/kube/objects.js';
import { annotationOf } from '../../shared/kube/service.js';
import type { Pool } from '../../shared/model/pool.js';
import { portName } from '../../shared/model/ports.js';
import type { Output, Outputs } from '../../shared/outputs/output.js';
import { isOwnOutput, storedIn } from '../../shared/outputs/output.js';
import type { Subject } from '../../shared/outputs/publisher.js';
import { EXTERNAL_DNS_HOSTNAMES } from './annotations.js';
import type { Naming } from './choose.js';
import type { HostName } from './host-name.js';
import { routed } from './host-name.js';
import type { MdnsPlan } from './mdns/plan.js';
import { httpRoute, tlsRoute } from './outputs/gateway-routes.js';
import { ingress } from './outputs/ingress.js';
import { ingressRouteTcp } from './outputs/ingress-route-tcp.js';
import type { Verdict } from './outputs/route-output.js';

export const ROUTE_OUTPUTS = [ingress, ingressRouteTcp, httpRoute, tlsRoute];

/** What a Service shows of its host name. */
export interface NamedStatus {
  /** By `portName`. Empty until the Service holds its name, and its routes are stored. */
  urls: Map<string, string>;
  /** What its status shows in place of addresses. */
  hostname?: string;
}

/** Pure. It goes by what is stored, so a Service never shows a name that does not lead to it yet. */
export function namedStatus(
  { key, service, state, outputs }: Subject,
  pool: Pool | undefined,
  naming: Naming,
  mdns: MdnsPlan,
  now: number,
): NamedStatus {
  const hostName = routed(naming.hostName);
  if (!hostName || !outputs || state.names.holderOf(hostName.name) !== key || mdns.isAwaited)
    return { urls: new Map() };

  const verdicts = verdictsOn(service, outputs, hostName);
  const urls = new Map(
    verdicts.flatMap(({ port, shownAs }) => (shownAs ? [[`${port}/TCP`, `${shownAs}://${hostName.name}`]] : [])),
  );
  const isLive = verdicts.every((verdict) => verdict.isLive);
  const needsAddresses =
    !pool?.capabilities.movesPorts ||
    hostName.isOfController ||
    allPortsOf(service).some((port) => !urls.has(portName(port))) ||
    now < publicUntil(service) ||
    EXTERNAL_DNS_HOSTNAMES.some((each) => annotationOf(service, each));
  return { urls, hostname: isLive && !needsAddresses ? hostName.name : undefined };
}

/** What has come of each route that the name needs. `port` is the Service's port that it leads to. */
export function verdictsOn(
  service: Service,
  outputs: Outputs,
  hostName: HostName,
): (Verdict & { port?: number; stored?: Output })[] {
  return ROUTE_OUTPUTS.flatMap((route) => {
    const content = route.contentFor(service, hostName);
    if (!content) return [];
    const stored = storedIn(outputs, route);
    // A route leads to the app whether or not it names a certificate yet.
    const isStored =
      stored && isOwnOutput(route, stored) && satisfiesPatch(stored.spec, { ...content.spec, tls: undefined });
    return {
      ...(isStored ? route.verdictOn(stored, hostName) : { isLive: false }),
      stored,
      port: hostName.ports[route.scheme],
    };
  });
}
