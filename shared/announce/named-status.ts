import { announcementsOf } from '../annotations/announcements.js';
import { assignedName } from '../annotations/host.js';
import { EXTERNAL_DNS_HOSTNAMES } from '../annotations/names.js';
import { allPortsOf } from '../annotations/port-range.js';
import { satisfiesPatch } from '../kube/merge-patch.js';
import type { KubeIngress, Service } from '../kube/objects.js';
import { annotationOf, keyOf } from '../kube/service.js';
import { routed, urlsOf } from '../model/host-name.js';
import type { Pool } from '../model/pool.js';
import { portName } from '../model/ports.js';
import type { Naming } from '../names/choose.js';
import type { NamingState } from '../names/state.js';
import { ingressContent } from './ingress.js';
import type { OutputName, Outputs } from './kinds.js';
import { planMdns } from './mdns-plan.js';
import type { Content } from './output.js';
import { isOwnOutput } from './outputs.js';
import { tlsRouteContent } from './tls-route.js';

/** What a Service shows of its host name. */
export interface NamedStatus {
  /** By `portName`. Empty until the Service holds its name, and its routes are stored. */
  urls: Map<string, string>;
  /** What its status shows in place of addresses. */
  hostname?: string;
  /** Set while its annotation alone tells which name it had, as after a restore. */
  keepsAnnotation?: boolean;
}

/** Pure. It goes by what is stored, so a Service never shows a name that does not lead to it yet. */
export function namedStatus(
  service: Service,
  { state, outputs }: { state: NamingState; outputs?: Outputs },
  pool: Pool | undefined,
  naming: Naming,
  now: number,
): NamedStatus {
  const hostName = routed(naming.hostName);
  if (naming.name && state.names.holderOf(naming.name) !== keyOf(service))
    return { urls: new Map(), keepsAnnotation: naming.name === assignedName(service) };
  if (!hostName || !outputs) return { urls: new Map() };
  const isStored = (name: OutputName, content: Content | undefined): boolean => {
    const stored = outputs[name].object;
    return (
      stored !== undefined &&
      content !== undefined &&
      isOwnOutput(name, stored) &&
      satisfiesPatch(stored.spec, content.spec)
    );
  };
  const urls = urlsOf({
    ...hostName,
    ports: {
      http: isStored('ingress', ingressContent(service, hostName)) ? hostName.ports.http : undefined,
      https: isStored('tlsRoute', tlsRouteContent(service, hostName)) ? hostName.ports.https : undefined,
    },
  });
  if (planMdns(state, pool, hostName, outputs.mdnsRequest.object, now).isAwaited) return { urls: new Map() };

  // A controller writes its address in each Ingress that it has taken. An IngressRouteTCP has no status.
  const status = outputs.ingress.object?.status as KubeIngress['status'];
  const isLive = !hostName.ports.http || (status?.loadBalancer?.ingress?.length ?? 0) > 0;
  const needsAddresses =
    !pool?.capabilities.movesPorts ||
    hostName.isOfController ||
    allPortsOf(service).some((port) => !urls.has(portName(port))) ||
    announcementsOf(service).router.size > 0 ||
    EXTERNAL_DNS_HOSTNAMES.some((key) => annotationOf(service, key));
  return { urls, hostname: isLive && !needsAddresses ? hostName.name : undefined };
}
