import { webAdvice } from '../../features/host-names/advice.js';
import { assignedUrls } from '../../features/host-names/annotations.js';
import { findOtherLoadBalancers } from '../../features/other-lbs/detection.js';
import { configMapOutput } from '../../features/publish/config-map.js';
import { mappingsIn } from '../../features/sharing/node-record.js';
import { mistakesIn } from '../../shared/admission/mistakes.js';
import type { ClusterState } from '../../shared/allocator/cluster-state.js';
import { withNodePorts } from '../../shared/allocator/other-services.js';
import { otherStatusWriter } from '../../shared/allocator/ownership.js';
import { assignedTo, formatAssigned } from '../../shared/annotations/assigned.js';
import { PIN, PREFER } from '../../shared/annotations/names.js';
import { listNodePorts } from '../../shared/cluster/list-services.js';
import type { Api } from '../../shared/kube/api.js';
import type { Service } from '../../shared/kube/objects.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import { annotationOf, statusAddresses } from '../../shared/kube/service.js';
import type { Finding } from '../../shared/messages/finding.js';
import { note, warning, warningOf } from '../../shared/messages/finding.js';
import { describePlacement } from '../../shared/messages/ports.js';
import type { LeaseView } from '../../shared/model/lease.js';
import type { Placement } from '../../shared/model/placement.js';
import type { Pool } from '../../shared/model/pool.js';
import { needsAgent, ownNumber } from '../../shared/model/pool.js';
import { describePorts, grantRuns, outsidePorts, runName, runsOf } from '../../shared/model/port-runs.js';
import type { Grant } from '../../shared/model/ports.js';
import { fixedPortAdvice } from '../../shared/outputs/fixed-ports.js';
import { storedIn } from '../../shared/outputs/output.js';
import { plannedUrls, withUrls } from '../../shared/outputs/publishing.js';
import type { Parts } from '../../shared/portlease.js';
import type { Drift } from '../../shared/reconcile/drift.js';
import { driftOf } from '../../shared/reconcile/drift.js';
import type { Observed, ObserveSources } from '../../shared/reconcile/observe.js';
import { observe } from '../../shared/reconcile/observe.js';
import { caveatsIn, decisionIn, forwardingIn, publishingIn } from '../../shared/reconcile/plan-types.js';
import { shellWord } from '../../shared/util/shell.js';
import { announcedFor } from './announced.js';
import { readAnswering } from './answering.js';
import type { EventView, RecordedEvent } from './events.js';
import { eventsOf, withCurrency } from './events.js';
import { leftoverFinalizer } from './finalizer.js';
import { noSuchService } from './missing-service.js';
import { whyNotOurs } from './not-served.js';
import { ledgerToPlanOn } from './read-ledger.js';
import { refusalsOf } from './refusals.js';
import { otherServerOf, ownNumbersOf } from './served-by.js';
import type { ExplainedView } from './service-view.js';
import { noReadyPodOf, portViewer, stateOf } from './service-view.js';
import { shareNotes } from './share.js';
import type { StalePods } from './stale-pods.js';
import { stalePodsOf } from './stale-pods.js';

const COPIED_ENDPOINTS =
  "its companion is in portlease's namespace. While portlease is down, that one's endpoints go stale and it outlives this Service";

const REPORTED_ONLY = ['ForwardingFailed', 'BindingsRemoved', 'StatusContested'];

/** One Service, and what a reconcile would do with it now. */
interface Planned extends Drift {
  service: Service;
  state: ClusterState;
  leases: LeaseView;
  placements: Placement[];
  stale: StalePods[];
  refusals: RecordedEvent[];
}

/** Explains a Service by planning it as a reconcile would. It needs the right to read the ledger. */
export async function viewFromPlan(
  cluster: ObserveSources & Parts<'namespace' | 'ledger' | 'dryRunLedger'>,
  key: ServiceKey,
): Promise<ExplainedView> {
  const { api } = cluster;
  const { cached: leases } = await ledgerToPlanOn(cluster);
  const observed = await observe(cluster, key, { everyDataPlane: true, readOnly: true });
  const { service, state, outputs } = observed;
  if (!service) throw await noSuchService(api, key, leftInLedger(key, leases));

  const [drift, answering, stale, events, noReadyPod] = await Promise.all([
    driftBesideNodePorts(api, observed, leases),
    readAnswering(api, state, [service]),
    stalePodsOf(api, service, storedIn(outputs, configMapOutput)),
    eventsOf(api, service),
    noReadyPodOf(api, service),
  ]);
  const { decision } = drift.plan;
  const servedBy = decision ? undefined : otherServerOf(service);
  const placements = withUrls(
    decision?.placements ?? (servedBy ? ownNumbersOf(service).map(unmoved) : []),
    plannedUrls(publishingIn(drift.plan)),
  );
  const viewOf = portViewer(service, answering);
  const ports = placements.map(({ grant, why }) => ({ ...viewOf(grant), why: describePlacement(why) }));
  const isOurs = decision !== undefined;
  const isServed = isOurs && drift.problems.length === 0 && ports.every(({ shown }) => shown);
  const planned = { ...drift, service, state, leases, placements, stale, refusals: refusalsOf(drift.actions, events) };
  return {
    service: key,
    servedBy,
    state: stateOf({ isOurs, isServed }, stale),
    pool: decision?.pool?.name,
    dataPlane: decision?.pool?.dataPlane,
    addresses: [...new Set([...statusAddresses(service), ...ports.flatMap(({ addresses }) => addresses)])],
    ports,
    announced: announcedFor(key, outputs, mappingsIn(state.nodeReports), api.serverTime()),
    findings: await findingsOf(api, planned),
    events: currentAmong(events, planned, isServed),
    noReadyPod,
  };
}

/** Only a list of all Services shows the node ports, so they are read only for a Service that one could be in the way of. */
async function driftBesideNodePorts(api: Api, observed: Observed, leases: LeaseView): Promise<Drift> {
  const { service, state } = observed;
  const drift = driftOf(observed, leases, api.serverTime());
  const { grants = [], pendingPorts } = drift.plan.decision ?? {};
  const numbers = [...grants, ...(pendingPorts?.awaits ?? [])].flatMap(({ port, outside }) => [port, outside]);
  const choosesPorts = service && [PIN, PREFER].some((annotation) => annotationOf(service, annotation));
  if (!choosesPorts && !numbers.some((number) => state.usedPorts.mayBeNodePort(number))) return drift;
  const others = withNodePorts(await listNodePorts(api));
  return driftOf({ ...observed, state: { ...state, others } }, leases, api.serverTime());
}

function unmoved(grant: Grant): Placement {
  return { grant, moved: false, why: { code: 'own-number' } };
}

function leftInLedger(key: ServiceKey, leases: LeaseView): string {
  const left = runsOf(leases.of(key), undefined, ({ state }) => state).map(
    (run) => `${runName(run)} (${run[0].state})`,
  );
  return left.length > 0 ? `. The ledger still has ${left.join(', ')} under its name` : '';
}

async function findingsOf(api: Api, planned: Planned): Promise<Finding[]> {
  const { service, state, leases, plan, problems, unannounced, stale } = planned;
  const { decision } = plan;
  const others = !decision || service.metadata.finalizers ? await findOtherLoadBalancers(api, [service]) : [];
  const findings = stale.map(({ explanation }) => warning(...explanation));
  findings.push(...(decision?.caveats ?? []).map(warningOf));
  if (!decisionIn(plan))
    findings.push(note(...whyNotOurs(service, otherStatusWriter(service, leases, state), state.config, others)));
  findings.push(...[...problems, ...unannounced, ...mistakesIn(service, service)].map(warningOf));
  findings.push(...adviceOnPorts(planned).map((text) => note(text)));
  const leftover = leftoverFinalizer(service, plan.kind === 'not-ours' ? plan.ownership : 'ours', others);
  if (leftover) findings.push(warning(...leftover));
  if (forwardingIn(plan)?.forwarder.copiesEndpoints) findings.push(note(COPIED_ENDPOINTS));
  if (decision?.refusal?.code === 'pool-removed')
    findings.push(
      ...grantRuns(assignedTo(service)).map((run) => note(`${runName(run)} stays on ${outsidePorts(run)}`)),
    );
  return [...findings, ...shareNotes(service, api.serverTime()), ...leftToDo(planned)];
}

function leftToDo({ actions, refusals }: Planned): Finding[] {
  if (refusals.length > 0) return refusals.map(({ message }) => ({ level: 'warning', message }));
  if (actions.length === 0) return [];
  return [note(`portlease has yet to: ${actions.join(', ')}. If this lasts, run portlease doctor`)];
}

function adviceOnPorts({ service, plan, placements }: Planned): string[] {
  const pool = plan.decision?.pool;
  const free = pool ? ownNumbersFree(service, pool, placements) : [];
  return [...free, ...fixedPortAdvice(placements), ...webAdvice(placements, [80, 443], pool)];
}

/** Marks the Events that the plan still bears out. */
function currentAmong(recorded: RecordedEvent[], planned: Planned, isServed: boolean): EventView[] {
  const { service, plan, problems, unannounced, actions, placements, stale, refusals } = planned;
  // The plan can't tell what an agent's host or another controller does, so there the last Event is the best guide.
  const unexplained =
    !isServed && (plan.kind === 'handled-by-agent' || actions.length > 0) ? recorded.at(-1) : undefined;
  const codes = new Set([...problems, ...unannounced, ...caveatsIn(plan)].map(({ code }) => code));
  const reasons = new Map(placements.map(({ grant, why }) => [formatAssigned([grant]), why.code]));
  return withCurrency(recorded, (event) => {
    const { problem, moves } = event.subject;
    if (refusals.includes(event)) return true;
    if (moves) return moves.every((move) => reasons.get(formatAssigned([move])) === move.why);
    if (event !== recorded.findLast(({ reason, subject }) => reason === event.reason && subject.problem === problem))
      return false;
    if (problem) return codes.has(problem) || (event === unexplained && REPORTED_ONLY.includes(event.reason));
    if (event.reason === 'NameAssigned') return assignedUrls(service).size > 0;
    return event.reason === 'OutsideChanged' && stale.length > 0;
  });
}

/** The command that moves ports back to their own numbers, if nothing is in their way any more. */
function ownNumbersFree(service: Service, pool: Pool, placements: Placement[]): string[] {
  const grants = placements.filter(({ why }) => why.code === 'kept').map(({ grant }) => grant);
  if (grants.length === 0) return [];
  // An agent's host may refuse the port. A pin would then leave the Service with none.
  const annotation = needsAgent(pool) ? PREFER : PIN;
  const entries = grantRuns(grants.map((grant) => ({ ...grant, outside: ownNumber(pool, grant.port) }))).map(
    (run) => `${runName(run)}=${run[0].outside}`,
  );
  const value = [...(annotationOf(service, annotation)?.split(/\s*[,\n]\s*/) ?? []), ...entries].join(',');
  const { namespace, name } = service.metadata;
  const free = `its own number is free for ${describePorts(grants)}`;
  const unless = needsAgent(pool) ? ", unless the agent's host refuses it" : '';
  const command = `kubectl -n ${namespace} annotate service ${name} --overwrite ${shellWord(`${annotation}=${value}`)}`;
  return [`${free}${unless}. To move there, run: ${command}`];
}
