import { setTimeout as sleep } from 'node:timers/promises';
import { ASSIGNED_POOL, ASSIGNED_PORTS, formatAssigned } from '../allocator/annotations.js';
import type { ClusterState } from '../allocator/cluster-state.js';
import type { Decision } from '../allocator/decide.js';
import { ownershipOf } from '../allocator/ownership.js';
import type { Grant } from '../allocator/ports.js';
import { outsideName, portName } from '../allocator/ports.js';
import { describeMove } from '../allocator/reasons.js';
import type { AdmissionResult, Cluster } from '../cluster.js';
import { whyUnable, whyUnsafe } from '../dataplanes/capabilities.js';
import type { Service } from '../kube/service.js';
import { annotationOf, assignedTo, portsOf } from '../kube/service.js';
import type { DryRunLedger } from '../ledger/dry-run.js';
import { recordEvent } from '../reconcile/events.js';
import { vacate } from '../reconcile/reconcile.js';
import { warningsOf } from '../reconcile/report.js';
import { type Candidate, candidateOf, changeIn } from './candidate.js';
import { dryRunOptions, reserve } from './reserve.js';
import { type AdmissionRequest, serviceSchema, type Verdict } from './review.js';

export interface Admission extends Verdict {
  result: AdmissionResult;
}

const IGNORED: Admission = { result: 'ignored', warnings: [] };

/** For dry runs that build on each other. */
export interface DryRun {
  ledger: DryRunLedger;
  state: ClusterState;
}

export async function admit(
  cluster: Cluster,
  request: AdmissionRequest,
  deadline: number,
  dryRun?: DryRun,
): Promise<Admission> {
  const candidate = candidateIn(request);
  if (!candidate) return IGNORED;
  const { service, old } = candidate;
  if (old && changeIn(candidate) === 'same')
    return { result: 'unchanged', warnings: [], annotations: carriedOver(service, old) };

  const state =
    dryRun?.state ?? (await cluster.state({ namespace: service.metadata.namespace, readOnly: request.dryRun }));
  if (ownershipOf(service, state.config) !== 'ours') return IGNORED;
  const checks = request.dryRun
    ? dryRunOptions(dryRun?.ledger ?? (await cluster.dryRunLedger()))
    : { ledger: cluster.ledger, deadline, vacate: vacate.bind(undefined, cluster) };
  const admission = admissionOf(candidate, await reserve(cluster, service, state, checks), state);
  if (admission.denial && !request.dryRun && !service.metadata.name.includes('*')) {
    // A slow Event must not turn a refusal into a timeout, which admits.
    const told = recordEvent(cluster, service, { reason: 'PortRefused', message: admission.denial }, false);
    await Promise.race([told, sleep(Math.max((deadline - Date.now()) / 2, 0), undefined, { ref: false })]);
  }
  return admission;
}

function candidateIn(request: AdmissionRequest): Candidate | undefined {
  const { operation, kind, subResource, object, oldObject, uid } = request;
  const aboutService = !kind?.group && (kind?.kind ?? 'Service') === 'Service' && !subResource;
  if (!aboutService || (operation !== 'CREATE' && operation !== 'UPDATE') || serviceSchema.firstError(object))
    return undefined;
  const service = object as Service;
  if (service.spec.type !== 'LoadBalancer') return undefined;
  const old = operation === 'UPDATE' && !serviceSchema.firstError(oldObject) ? (oldObject as Service) : undefined;
  return candidateOf(service, old, request.namespace ?? service.metadata.namespace ?? '', uid);
}

export function admissionOf(candidate: Candidate, decision: Decision, state: ClusterState): Admission {
  const { service, old } = candidate;
  const { kind, pool, grants, message = '' } = decision;
  if (kind === 'refused' && changeIn(candidate) === 'more') return { result: 'refused', denial: message, warnings: [] };
  if (kind !== 'granted' || !pool)
    return { result: 'deferred', warnings: [message], annotations: old && carriedOver(service, old) };

  const had = new Set(old?.spec.type === 'LoadBalancer' ? assignedTo(old).map(outsideName) : []);
  const moves = decision.reasons.filter(({ moved, grant }) => moved && !had.has(outsideName(grant))).map(describeMove);
  const problem = whyUnsafe(pool, state.network) ?? whyUnable(service, pool);
  return {
    result: moves.length > 0 ? 'moved' : 'granted',
    warnings: [...(problem ? [problem] : []), ...warningsOf(service, decision), ...moves],
    annotations: annotationsFor(grants, pool.name),
  };
}

/** The stored assignment, for the ports that are left, in their new order. */
function carriedOver(service: Service, old: Service): Verdict['annotations'] {
  const assigned = new Map(assignedTo(old).map((grant) => [portName(grant), grant]));
  if (assigned.size === 0) return undefined;
  return annotationsFor(
    portsOf(service).flatMap((port) => assigned.get(portName(port)) ?? []),
    annotationOf(old, ASSIGNED_POOL),
  );
}

function annotationsFor(grants: Grant[], pool: string | undefined): Verdict['annotations'] {
  return { [ASSIGNED_PORTS]: formatAssigned(grants) || undefined, [ASSIGNED_POOL]: pool };
}
