import type { Announcements, SrvRequest } from '../annotations/announcements.js';
import { announcementsOf } from '../annotations/announcements.js';
import { SAME_PORT } from '../annotations/names.js';
import type { Service } from '../kube/objects.js';
import { isLocal } from '../kube/service.js';
import type { AnnouncementProblem } from '../model/announcement-problem.js';
import type { Pool } from '../model/pool.js';
import { allowsNamespace } from '../model/pool.js';
import type { Refusal } from '../model/refusal.js';

export function mayWriteSrv({ srvDomains }: Pool, { host }: Pick<SrvRequest, 'host'>): boolean {
  return srvDomains.some((domain) => host === domain || host.endsWith(`.${domain}`));
}

export function mayUseRouter({ router }: Pool, { metadata }: Service): boolean {
  return allowsNamespace(router, metadata.namespace);
}

/** Under `Cluster` a visitor from the Internet would reach the pod from a private address, which many apps trust. */
export function isForwardedAsLocal(service: Service, pool: Pool): boolean {
  if (isLocal(service)) return true;
  const canChoose = pool.capabilities.localPolicy && pool.capabilities.movesPorts;
  return canChoose && mayUseRouter(pool, service) && announcementsOf(service).router.size > 0;
}

export function hidesVisitors(service: Service, pool: Pool): boolean {
  return !pool.capabilities.localPolicy || !isForwardedAsLocal(service, pool);
}

/** `same-port` decides where traffic goes, so a Service is refused if it can't be followed. */
export function samePortRefusal(
  { samePort, faults }: Announcements,
  { dataPlane, capabilities }: Pool,
): Refusal | undefined {
  const fault = faults.find(({ annotation }) => annotation === SAME_PORT);
  if (fault) return { code: 'invalid-same-port', fault };
  return samePort.size > 0 && !capabilities.samePort ? { code: 'same-port-unsupported', dataPlane } : undefined;
}

/** What can be told from the annotations and the config alone, so that admission can warn of it. */
export function announcementCaveats(
  asked: Announcements,
  service: Service,
  pool: Pool,
  nodeCount: number,
): AnnouncementProblem[] {
  const caveats = asked.faults.map((fault): AnnouncementProblem => ({ code: 'bad-announcement', fault }));
  const outside = asked.srv.find((request) => !mayWriteSrv(pool, request));
  if (outside) caveats.push({ code: 'srv-not-allowed', name: outside.name, pool: pool.name });
  if (asked.router.size > 0 && !mayUseRouter(pool, service))
    caveats.push({ code: 'router-not-allowed', pool: pool.name, namespace: service.metadata.namespace ?? '' });
  else if (asked.router.size > 0 && hidesVisitors(service, pool))
    caveats.push({ code: 'router-hides-visitors', dataPlane: pool.dataPlane, fixable: pool.capabilities.localPolicy });
  if (asked.publish && isLocal(service) && nodeCount > 1) caveats.push({ code: 'host-may-differ' });
  return caveats;
}
