import { isIP } from 'node:net';
import type { DnsRecord, Service } from '../../shared/kube/objects.js';
import { annotationOf, createdAt } from '../../shared/kube/service.js';
import type { Pool } from '../../shared/model/pool.js';
import type { Problem } from '../../shared/model/problem.js';
import type { OutputKind, Outputs, Wanted } from '../../shared/outputs/output.js';
import { storedIn } from '../../shared/outputs/output.js';
import type { Publication, Publisher, PublisherPlan, Subject } from '../../shared/outputs/publisher.js';
import { familyOf } from '../../shared/util/ip.js';
import { nameHint, recordNameEvents, warnOfEndingNames, webAdvice } from './advice.js';
import { ASSIGNED_URLS, assignedName, formatUrls, HOST } from './annotations.js';
import type { Naming } from './choose.js';
import { chooseHostName, keepsHostName, NO_NAME } from './choose.js';
import { controllersBehind } from './exposure.js';
import type { HostName } from './host-name.js';
import { isLocalName, isWebPort, urlsOf, WEB_PORTS } from './host-name.js';
import { planMdns } from './mdns/plan.js';
import { mdnsRequestJson } from './mdns/requests.js';
import { namedStatus, ROUTE_OUTPUTS, verdictsOn } from './named-status.js';
import { ingress as ingressOutput } from './outputs/ingress.js';
import { mdnsOutput } from './outputs/mdns-request.js';
import { mayHaveName } from './outputs/route-output.js';

/** How long a controller, or cert-manager, has to answer for a new route. */
const FIRST_ANSWER_MS = 20_000;

interface NamePlan extends PublisherPlan {
  naming: Naming;
}

export const namePublisher: Publisher = {
  outputs: [...ROUTE_OUTPUTS, mdnsOutput],
  isAskedBy: (service, state) =>
    annotationOf(service, HOST) !== undefined || assignedName(service) !== undefined || mayHaveName(service, state),
  canGuessOutputs: true,
  forAnyService: true,
  plan(service, granted, state, leases, now): NamePlan {
    const naming = chooseHostName(service, granted, state, leases, now);
    return {
      naming,
      name: naming.hostName?.name,
      urls: naming.hostName && urlsOf(naming.hostName),
      problems: naming.problems,
      // A route leads to the pods, so it need not end when ServiceLB empties a status to replace a pod of its own.
      publish: (subject, { shown }, time) =>
        shown.length > 0 || granted.isAnothers
          ? publication(subject, granted.pool, naming, time)
          : whileUnshown(subject, naming),
    };
  },
  whileCloseOnly: ({ service }) =>
    keepsHostName(service) ? {} : { ended: { shown: assignedName(service), annotations: [ASSIGNED_URLS] } },
  // With no index of routes, only a list can tell.
  mayBePublished: (name, key, { routing }) =>
    routing?.routes.withHost(name).some(({ writtenFor = key }) => writtenFor !== key) ?? true,
  affectsOthers: (service, grants, { routing }) =>
    routing !== undefined &&
    (grants.some(({ outside }) => isWebPort(outside)) ||
      (service !== undefined && controllersBehind(service, routing).length > 0)),
  hintOn: nameHint,
  adviseOn: (moves, pool) => webAdvice(moves, [WEB_PORTS.https], pool),
  warnOf: async ({ service }, _granted, state, now) => warnOfEndingNames(service, state, now),
  afterStatus: recordNameEvents,
};

/** The choice of a name that is among these plans. */
export function namingIn(plans: PublisherPlan[]): Naming {
  return plans.find((plan): plan is NamePlan => 'naming' in plan)?.naming ?? NO_NAME;
}

/** It keeps its name, and has no route until one of its ports answers. */
function whileUnshown(subject: Subject, naming: Naming): Publication {
  const annotations = { [ASSIGNED_URLS]: restoredUrls(subject, naming) };
  return { adds: { name: naming.name }, outputs: new Map(), annotations, problems: [], waits: [] };
}

function publication(subject: Subject, pool: Pool | undefined, naming: Naming, now: number): Publication {
  const { service, state, outputs: stored } = subject;
  const { name, hostName } = naming;
  if (!hostName) return whileUnshown(subject, naming);

  const mdns = planMdns(state, pool, hostName, storedIn(stored, mdnsOutput), now);
  const outputs = new Map<OutputKind, Wanted>(
    ROUTE_OUTPUTS.map((kind) => [kind, kind.contentFor(service, hostName, storedIn(stored, kind))]),
  );
  if (mdns.request) outputs.set(mdnsOutput, { data: mdnsRequestJson.dataFor(mdns.request) });
  const { urls, hostname } = namedStatus(subject, pool, naming, mdns, now);
  const answers = answersToRoutes(service, stored ?? new Map(), hostName, now);
  return {
    adds: { name, urls: urlsOf(hostName), records: hostNameRecords(hostName) },
    outputs,
    hostname: urls.size > 0 ? hostname : undefined,
    liveUrls: urls,
    annotations: { [ASSIGNED_URLS]: restoredUrls(subject, naming) ?? formatUrls(urls) },
    problems: mdns.problem ? [mdns.problem, ...answers.problems] : answers.problems,
    waits: [mdns.waitMs, ...answers.waits],
  };
}

/** After a restore only its annotation tells which name it had, so that stays until the record of names has it too. */
function restoredUrls({ key, service, state }: Subject, { name }: Naming): string | undefined {
  const isUnrecorded = name !== undefined && state.names.holderOf(name) !== key && name === assignedName(service);
  return isUnrecorded ? service.metadata.annotations?.[ASSIGNED_URLS] : undefined;
}

/** What the controller and cert-manager have against the Service's routes, and how long their silence is still waited out. */
function answersToRoutes(
  service: Service,
  outputs: Outputs,
  hostName: HostName,
  now: number,
): { problems: Problem[]; waits: number[] } {
  const answers: Pick<ReturnType<typeof verdictsOn>[number], 'problem' | 'isAwaited' | 'stored'>[] = [
    ...verdictsOn(service, outputs, hostName),
  ];
  const problem = hostName.certificate?.problem;
  const stored = storedIn(outputs, ingressOutput);
  const isAwaited = problem?.code === 'no-certificate' && problem.why === 'not-made';
  if (problem && stored) answers.push({ problem, isAwaited, stored });
  const left = answers.map(({ isAwaited, stored }) =>
    isAwaited && stored ? createdAt(stored) + FIRST_ANSWER_MS - now : 0,
  );
  return {
    problems: answers.flatMap(({ problem }, index) => (problem && (left[index] ?? 0) <= 0 ? problem : [])),
    waits: left.filter((ms) => ms > 0),
  };
}

/** A host name leads to where the ingress controller's Service does. */
function hostNameRecords(hostName: HostName): DnsRecord[] {
  if (isLocalName(hostName.name)) return [];
  const { name: dnsName, ingress } = hostName;
  const alias = ingress.shown.find((address) => !isIP(address));
  if (alias) return alias === dnsName ? [] : [{ dnsName, recordType: 'CNAME', targets: [alias] }];
  return Object.entries({ A: 'IPv4', AAAA: 'IPv6' })
    .map(([recordType, family]) => ({
      dnsName,
      recordType,
      targets: ingress.shown.filter((ip) => familyOf(ip) === family),
    }))
    .filter(({ targets }) => targets.length > 0);
}
