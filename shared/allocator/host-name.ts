import type { HostRequest } from '../annotations/host.js';
import { assignedName, assignedUrls, hostRequestOf } from '../annotations/host.js';
import { HOST } from '../annotations/names.js';
import type { Service } from '../kube/objects.js';
import { annotationOf, isLabelName, keyOf, sourceRangesOf } from '../kube/service.js';
import type { AnnouncementProblem } from '../model/announcement-problem.js';
import type { HostName, HostNameProblem, IngressController, IngressService, Scheme } from '../model/host-name.js';
import { LOCAL_DOMAIN, SCHEMES, WEB_PORTS } from '../model/host-name.js';
import type { LeaseView } from '../model/lease.js';
import { mappingsIn } from '../model/mapping.js';
import type { Pool } from '../model/pool.js';
import { allowsNamespace, ownNumber } from '../model/pool.js';
import type { Grant } from '../model/ports.js';
import type { ClusterState } from './cluster-state.js';

export interface NameChoice {
  hostName?: HostName;
  problems: AnnouncementProblem[];
}

interface Asker {
  service: Service;
  pool: Pool;
  state: ClusterState;
  now: number;
}

const NO_NAME: NameChoice = { problems: [] };

/** The Service's host name, or why it gets none. The rules are in docs/host-names.md. */
export function chooseHostName(asker: Asker, grants: Grant[], leases: LeaseView): NameChoice {
  const { service, pool, state } = asker;
  const refuse = (problem: AnnouncementProblem): NameChoice => ({ problems: [problem] });
  const request = pool.hostNames || annotationOf(service, HOST) ? hostRequestOf(service) : undefined;
  if (!request) return NO_NAME;
  if ('code' in request) return refuse(request);
  const { namespace = '' } = service.metadata;
  const controller = state.ingresses?.controllers.get(pool.name);
  if (!pool.hostNames || !controller || !allowsNamespace(pool.hostNames, namespace))
    return request.isExplicit ? refuse({ code: 'host-not-allowed', pool: pool.name, namespace }) : NO_NAME;

  const isWanted = ({ port, protocol, outside }: Grant, scheme: Scheme): boolean =>
    protocol === 'TCP' && port === request.ports[scheme] && (request.isExplicit || outside !== ownNumber(pool, port));
  const wanted = SCHEMES.filter((scheme) => grants.some((grant) => isWanted(grant, scheme)));
  if (wanted.length === 0) return NO_NAME;
  // The ingress controller would let in everyone who reaches it.
  if (sourceRangesOf(service).length > 0)
    return request.isExplicit ? refuse({ code: 'host-has-source-ranges' }) : NO_NAME;
  if ('code' in controller) return refuse(controller);

  const schemes = wanted.filter((scheme) => scheme === 'http' || controller.passesTls);
  if (schemes.length === 0) return request.isExplicit ? refuse({ code: 'no-tls-passthrough' }) : NO_NAME;
  const entrances = schemes.map((scheme) => entranceFor(scheme, controller, pool, leases));
  const open = entrances.flatMap((each) => ('code' in each ? [] : each));
  const ingress = open[0]?.ingress;
  if (!ingress) return { problems: entrances.filter((each) => 'code' in each).slice(0, 1) };
  if (controller.services.some(({ key }) => key === keyOf(service)) && !request.isExplicit) return NO_NAME;
  if (!request.isExplicit && open.some((each) => isPublic(each.ingress, state)))
    return refuse({ code: 'host-needs-consent', ingress: ingress.key });

  const candidates = candidatesFor(service, request, pool.hostNames.domain);
  if ('code' in candidates) return refuse(candidates);
  const { name, problems } = pickName(asker, candidates);
  if (!name) return { problems };
  const ports = Object.fromEntries(open.map(({ scheme }) => [scheme, request.ports[scheme]]));
  const isTakenOnLan = state.usedPorts.onLan(name) === 'taken';
  return {
    hostName: { name, ports, controller, ingress, isTakenOnLan },
    problems: isTakenOnLan ? [{ code: 'host-taken-on-lan', name }] : problems,
  };
}

/** A browser calls the scheme's own port, so a name leads to the right app only if the ingress controller has that. */
export function entranceFor(
  scheme: Scheme,
  { services }: IngressController,
  pool: Pool,
  leases: LeaseView,
): { scheme: Scheme; ingress: IngressService } | HostNameProblem {
  const port = WEB_PORTS[scheme];
  const lease = leases.at(pool.name, port, 'TCP');
  const holder = lease?.state === 'bound' || lease?.state === 'foreign' ? lease.holder : undefined;
  const ingress = services.find(({ key }) => key === holder);
  return ingress
    ? { scheme, ingress }
    : { code: 'web-port-not-ingress', port, holder, ingress: services[0]?.key ?? '' };
}

/** The router may go on sending visitors for a while after the annotation is removed. */
function isPublic({ key, asksForRouter }: IngressService, { usedPorts }: ClusterState): boolean {
  return asksForRouter || mappingsIn(usedPorts.records).some(({ holder, until }) => holder === key && until > 0);
}

/** The names that the Service would take, the best first. */
function candidatesFor({ metadata }: Service, { name }: HostRequest, domain: string): string[] | HostNameProblem {
  if (name === undefined)
    return [metadata.name, `${metadata.name}-${metadata.namespace}`]
      .filter(isLabelName)
      .map((label) => `${label}.${domain}`);
  if (!name.includes('.')) return [`${name}.${domain}`];
  const isUnder = name.endsWith(`.${domain}`) && (domain !== LOCAL_DOMAIN || name.split('.').length === 2);
  return isUnder ? [name] : { code: 'host-outside-domain', name, domain };
}

function pickName(
  { service, state, now }: Asker,
  candidates: string[],
): { name?: string; problems: AnnouncementProblem[] } {
  const { usedPorts, ingresses } = state;
  const { names } = usedPorts;
  const key = keyOf(service);
  const held = names.of(key);
  const ingressWith = (name: string): string | undefined =>
    ingresses?.claims.get(name) ?? ingresses?.claims.get(name.replace(/^[^.]+/, '*'));
  const obstacleTo = (name: string): AnnouncementProblem | undefined => {
    if (held.includes(name)) return undefined;
    const [holder, ingress] = [names.otherHolder(name, key, now), ingressWith(name)];
    if (holder) return { code: 'name-taken', name, holder };
    if (ingress) return { code: 'host-in-ingress', name, ingress };
    return names.roomFor(key, now) > held.length ? undefined : { code: 'too-many-names', name };
  };

  // Like a port, a name never moves back. After a restore, only the annotation may tell which one it had.
  const hadIt = (name: string): boolean => names.isOrWasOf(name, key) || name === assignedName(service);
  const current = candidates.findLast((name) => held.includes(name)) ?? candidates.findLast(hadIt);
  const from = current && !obstacleTo(current) ? candidates.indexOf(current) : 0;
  const free = candidates.slice(from).filter((name) => !obstacleTo(name));
  const name = free.find((each) => usedPorts.onLan(each) !== 'taken') ?? free.at(-1);
  if (!name) return { problems: candidates.slice(0, 1).flatMap((each) => obstacleTo(each) ?? []) };
  const later = ingresses?.claims.get(name);
  return { name, problems: later ? [{ code: 'host-contested', name, ingress: later }] : [] };
}

/** For a Service whose pool is unknown: whether nothing that its owner has changed ends its route. */
export function keepsHostName(service: Service): boolean {
  const request = hostRequestOf(service);
  const name = assignedName(service);
  if (!request || 'code' in request || !name || sourceRangesOf(service).length > 0) return false;
  const ports = Object.values(request.ports).map((port) => `${port}/TCP`);
  return (
    `${name}.`.startsWith(request.name ? `${request.name}.` : service.metadata.name) &&
    [...assignedUrls(service).keys()].every((port) => ports.includes(port))
  );
}
