import { assignedName, assignedUrls, HOST, hostRequestOf } from '../../features/host-names/annotations.js';
import { certificateProblem } from '../../features/host-names/certificates.js';
import { ROUTE_OUTPUTS } from '../../features/host-names/named-status.js';
import { NO_CERTIFICATE_REASON } from '../../features/host-names/problems.js';
import { publicPortsOf } from '../../features/sharing/public-condition.js';
import type { RecordedEvent } from '../../server/views/events.js';
import { refusesOutput } from '../../server/views/refusals.js';
import { grantsOf, otherServerOf } from '../../server/views/served-by.js';
import { answeringPorts } from '../../shared/allocator/service-status.js';
import { ASSIGNED_POOL, OUTPUT_SUFFIX } from '../../shared/annotations/names.js';
import { allPortsOf, splitGrants } from '../../shared/annotations/port-range.js';
import { annotationOf, ingressOf, keyOf, portsOf, statusAddresses } from '../../shared/kube/service.js';
import type { Explanation } from '../../shared/messages/explanation.js';
import type { Finding } from '../../shared/messages/finding.js';
import { failed, passed, undecided } from '../../shared/messages/finding.js';
import { explainProblem } from '../../shared/messages/problems.js';
import { describePorts, grantRuns, numbersFrom, runName } from '../../shared/model/port-runs.js';
import { outsideName, portName } from '../../shared/model/ports.js';
import { quote } from '../../shared/util/errors.js';
import { endpoints } from '../io/output.js';
import type { Subject } from './hop.js';
import { targetIn, warned, wrongProtocol } from './hop.js';

// The hops that can be judged from the cluster's objects alone.

/** The fault, with what the last Event of one of these reasons says of it. Where none does, portlease may be down. */
export async function lastWord(
  { service, events, around }: Subject,
  reasons: string[],
  fault: string,
): Promise<Explanation> {
  const message = (await events()).findLast(({ reason }) => reasons.includes(reason))?.message;
  const [cause = message, remedy] = (message ? undefined : await around.whyServerIsDown()) ?? [];
  return [cause ? `${fault}: ${cause}` : fault, remedy ?? `see portlease explain ${keyOf(service)}`];
}

export async function leaseHops(subject: Subject): Promise<Finding[]> {
  const { service } = subject;
  if (ingressOf(service).length === 0 && isLeftToAnother(subject)) return [noAddressHop(subject)];
  const server = otherServerOf(service);
  const answering = answeringPorts(service);
  const grants = grantsOf(service).filter((grant) => server || answering.has(outsideName(grant)));
  const served = new Set(grants.map(portName));
  const missing = server ? [] : allPortsOf(service).filter((port) => !served.has(portName(port)));
  const hops = grantRuns(grants).map((run) => {
    const where = endpoints(statusAddresses(service), numbersFrom(run[0].outside, run.length));
    return passed('lease', `${runName(run)} is on ${where}${server ? `, by ${server}` : ''}`);
  });
  if (missing.length === 0) return hops;
  const reasons = ['PortRefused', 'PortAwaited', 'NoPool', 'ForwardingFailed', 'ForwardingPending'];
  return [...hops, failed('lease', await lastWord(subject, reasons, `${describePorts(missing)} has no outside port`))];
}

function isLeftToAnother({ service, around }: Subject): boolean {
  if (service.spec.loadBalancerClass) return otherServerOf(service) !== undefined;
  return (around.state?.config.defaultClass ?? true) !== true && !annotationOf(service, ASSIGNED_POOL);
}

function noAddressHop({ service, backends }: Subject): Finding {
  // Under `Local`, a load balancer shows no address while no pod is ready.
  if (backends?.fault) return failed('pods', backends.fault);
  const cause = `${otherServerOf(service) ?? 'its load balancer'} has given it no address`;
  return failed('lease', [cause, `see portlease explain ${keyOf(service)}`]);
}

/** No traffic passes through portlease, so the app answers without it. But nothing then follows a change. */
export async function serverHops({ service, around }: Subject): Promise<Finding[]> {
  const needsPortlease = !otherServerOf(service) || assignedName(service) || publicPortsOf(service);
  const down = needsPortlease && (await around.whyServerIsDown());
  return down ? [warned('lease', down)] : [];
}

export async function podHops({ service, backends, events }: Subject): Promise<Finding[]> {
  if (!backends) return [undecided('pods', 'you may not list its pods')];
  const { pods, ready, fault } = backends;
  if (fault) {
    const lacksConfigMap = fault[0].includes(`"${service.metadata.name}${OUTPUT_SUFFIX}"`);
    const refusal = lacksConfigMap && (await events()).findLast((event) => refusesOutput(event, 'ConfigMap'));
    return [failed('pods', refusal ? [`${fault[0]}: ${refusal.message}`, fault[1]] : fault)];
  }
  if (pods.length === 0) return [passed('pods', 'it has a ready endpoint')];
  const inSpec = splitGrants(service, grantsOf(service)).ofSpec;
  const unknownTarget = inSpec.find((grant) => pods.every((pod) => targetIn(pod, service, grant) === undefined));
  if (!unknownTarget)
    return [passed('pods', `${ready.length} of ${pods.length} ${ready.length === 1 ? 'is' : 'are'} ready`)];
  const mismatch = wrongProtocol(pods[0], service, unknownTarget);
  if (mismatch) return [failed('pods', mismatch)];
  const name = portsOf(service).find((port) => portName(port) === portName(unknownTarget))?.targetPort;
  return [
    failed('pods', [
      `${portName(unknownTarget)} has the targetPort ${quote(`${name}`)}, and no container of pod ${pods[0]?.metadata.name} has a ${unknownTarget.protocol} port of that name`,
      "set targetPort to the container port's name or number",
    ]),
  ];
}

/** For a name that is shown as `http://` although its pool has an issuer. A tenant has only the Events to go by. */
export async function missingCertificateHops({ service, around, events }: Subject): Promise<Finding[]> {
  const [url] = assignedUrls(service).values();
  if (!url?.startsWith('http:')) return [];
  const { hostname } = new URL(url);
  const issuer = around.controllerFor(hostname, annotationOf(service, ASSIGNED_POOL))?.pool.hostNames?.clusterIssuer;
  const problem = issuer && certificateProblem(keyOf(service), hostname, issuer, around.state?.routing?.certificates);
  if (problem) return [warned('ingress', explainProblem(problem))];
  if (around.state && !issuer) return [];
  const last = (await events()).findLast(({ reason }) => reason === NO_CERTIFICATE_REASON);
  const isCurrent = last && (!around.state || last.subject.problem === 'no-https-port');
  return isCurrent ? [{ subject: 'ingress', level: 'warning', message: last.message }] : [];
}

/** For a Service that asks for a name and has none. */
export async function missingNameHops(subject: Subject): Promise<Finding[]> {
  const { service } = subject;
  if (!hostRequestOf(service) || assignedName(service)) return [];
  // A name that nobody asked for is missed only if it was chosen, and its route is what fails.
  const isOfRoute = (event: RecordedEvent): boolean =>
    ['listener-refuses', 'no-listener', 'route-unanswered', 'no-route-crd'].includes(event.subject.problem ?? '') ||
    ROUTE_OUTPUTS.some(({ kind }) => refusesOutput(event, kind));
  const last = (await subject.events()).findLast((event) => event.reason === 'NoHostName' || isOfRoute(event));
  const fault = 'it has no host name';
  // Its name is shown only once a node answers for it.
  const nodeIsDown = (!last || last.subject.problem === 'host-unanswered') && (await subject.around.whyNodePodIsDown());
  const isMissed = annotationOf(service, HOST) || (last && (isOfRoute(last) || nodeIsDown));
  if (!isMissed) return [];
  if (nodeIsDown) return [failed('name', [`${fault}: ${nodeIsDown[0]}`, nodeIsDown[1]])];
  return [failed('name', await lastWord(subject, ['NoHostName', 'NameTaken', 'NotPublished'], fault))];
}
