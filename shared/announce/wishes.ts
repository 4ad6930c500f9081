import type { Pool } from '../allocator/pool.js';
import { entriesIn, MAX_MENTIONS, PortList } from '../allocator/port-list.js';
import type { Port } from '../allocator/ports.js';
import { portName } from '../allocator/ports.js';
import type { Refusal } from '../allocator/refusal.js';
import type { Service } from '../kube/objects.js';
import { annotationOf, isHostName, isLocal, portsOf } from '../kube/service.js';
import type { AnnotationFault, AnnouncementProblem } from './problem.js';

const PUBLISH = 'portlease.dev/publish';
export const SAME_PORT = 'portlease.dev/same-port';
export const SRV = 'portlease.dev/srv';
const ROUTER = 'portlease.dev/router';
export const ANNOUNCING = [PUBLISH, SAME_PORT, SRV, ROUTER];

/** For mapped ports, and for SRV records. A home router's table is small. */
export const MAX_ENTRIES = 64;

export interface SrvWish {
  port: Port;
  /** As in `_minecraft._tcp.mc.example.org`. */
  name: string;
  /** The name without its two leading labels. */
  host: string;
}

/** What a Service's annotations ask to be told to the app, DNS and the router. Sets hold `portName`s. */
export interface Wishes {
  publish: boolean;
  samePort: Set<string>;
  srv: SrvWish[];
  router: Set<string>;
  /** The first fault of each annotation. Its other entries still count. */
  faults: AnnotationFault[];
}

export function hasWishes(service: Service): boolean {
  return ANNOUNCING.some((annotation) => annotationOf(service, annotation) !== undefined);
}

export function wishesOf(service: Service): Wishes {
  const ports = portsOf(service);
  const list = new PortList(hasWishes(service) ? ports : []);
  const faults = new Map<string, AnnotationFault>();
  const fault = (annotation: string, entry: string, why: AnnotationFault['why']): [] => {
    if (!faults.has(annotation)) faults.set(annotation, { annotation, entry, why });
    return [];
  };
  const text = (annotation: string): string => annotationOf(service, annotation)?.toLowerCase() ?? '';
  const entries = (annotation: string): string[] => entriesIn(text(annotation));
  const named = (annotation: string, entry: string): Port[] => {
    const selected = list.select(entry).ports;
    return selected.length > 0 ? selected : fault(annotation, entry, 'unknown-port');
  };
  const portList = (annotation: string): Port[] => {
    if (text(annotation) === 'true') return ports;
    const all: Port[] = [];
    for (const entry of text(annotation) === 'false' ? [] : entries(annotation)) {
      if (all.push(...named(annotation, entry)) > MAX_MENTIONS) return fault(annotation, entry, 'repeats');
    }
    return all;
  };
  const bounded = <T>(annotation: string, items: T[]): T[] =>
    items.length > MAX_ENTRIES ? fault(annotation, `${items.length}`, 'too-many') : items;

  if (!['', 'true', 'false'].includes(text(PUBLISH))) fault(PUBLISH, text(PUBLISH), 'not-boolean');
  const samePort = new Set(portList(SAME_PORT).map(portName));
  const routed = portList(ROUTER).flatMap((port) =>
    port.protocol === 'SCTP' ? fault(ROUTER, portName(port), 'sctp') : portName(port),
  );
  const srv = bounded(SRV, entries(SRV)).flatMap((entry): SrvWish | [] => {
    const [key = '', written = '', ...rest] = entry.split('=').map((side) => side.trim());
    const name = written.replace(/\.$/, '');
    const [, protocol = '', host = ''] = /^_[-a-z0-9]{1,62}\._([a-z]{1,62})\.(.+)$/.exec(name) ?? [];
    if (rest.length > 0 || name.length > 253 || !isHostName(host)) return fault(SRV, entry, 'not-srv-name');
    const meant = named(SRV, key);
    const port = meant.find((each) => each.protocol === protocol.toUpperCase()) ?? meant[0];
    return port ? { port, name, host } : [];
  });
  return {
    publish: text(PUBLISH) === 'true' || samePort.size > 0,
    samePort,
    srv,
    router: new Set(bounded(ROUTER, [...new Set(routed)])),
    faults: [...faults.values()],
  };
}

export function mayWriteSrv({ srvDomains }: Pool, { host }: SrvWish): boolean {
  return srvDomains.some((domain) => host === domain || host.endsWith(`.${domain}`));
}

export function mayUseRouter({ router }: Pool, { metadata }: Service): boolean {
  return router?.namespaces.some((name) => name === '*' || name === metadata.namespace) ?? false;
}

/** Whether it may be forwarded as under `externalTrafficPolicy: Local`, so that the nodes of its pods matter. */
export function mayBeLocal(service: Service): boolean {
  return isLocal(service) || (service.spec.type === 'LoadBalancer' && annotationOf(service, ROUTER) !== undefined);
}

/** Under `Cluster` a visitor from the Internet would reach the pod from a private address, which many apps trust. */
export function isForwardedAsLocal(service: Service, pool: Pool): boolean {
  if (isLocal(service)) return true;
  const canChoose = pool.capabilities.localPolicy && pool.capabilities.movesPorts;
  return canChoose && mayUseRouter(pool, service) && wishesOf(service).router.size > 0;
}

export function hidesVisitors(service: Service, pool: Pool): boolean {
  return !pool.capabilities.localPolicy || !isForwardedAsLocal(service, pool);
}

/** `same-port` decides where traffic goes, so a Service is refused if it can't be followed. */
export function samePortRefusal({ samePort, faults }: Wishes, { dataPlane, capabilities }: Pool): Refusal | undefined {
  const fault = faults.find(({ annotation }) => annotation === SAME_PORT);
  if (fault) return { code: 'invalid-same-port', fault };
  return samePort.size > 0 && !capabilities.samePort ? { code: 'same-port-unsupported', dataPlane } : undefined;
}

/** What can be told from the annotations and the config alone, so that admission can warn of it. */
export function wishCaveats(wishes: Wishes, service: Service, pool: Pool, nodeCount: number): AnnouncementProblem[] {
  const caveats = wishes.faults.map((fault): AnnouncementProblem => ({ code: 'bad-announcement', fault }));
  const outside = wishes.srv.find((wish) => !mayWriteSrv(pool, wish));
  if (outside) caveats.push({ code: 'srv-not-allowed', name: outside.name, pool: pool.name });
  if (wishes.router.size > 0 && !mayUseRouter(pool, service))
    caveats.push({ code: 'router-not-allowed', pool: pool.name, namespace: service.metadata.namespace ?? '' });
  else if (wishes.router.size > 0 && hidesVisitors(service, pool))
    caveats.push({ code: 'router-hides-visitors', dataPlane: pool.dataPlane, fixable: pool.capabilities.localPolicy });
  if (wishes.publish && isLocal(service) && nodeCount > 1) caveats.push({ code: 'host-may-differ' });
  return caveats;
}
