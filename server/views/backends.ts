import type { Api } from '../../shared/kube/api.js';
import { ignoring } from '../../shared/kube/api-error.js';
import { hasReadyEndpoint, SERVICE_NAME_LABEL, serviceOfSlice } from '../../shared/kube/endpoint-slices.js';
import type { Deployment, ObjectOfKind, Pod, Service } from '../../shared/kube/objects.js';
import { isReady } from '../../shared/kube/objects.js';
import { pathOf, UNFINISHED_PODS } from '../../shared/kube/paths.js';
import { hasSelector, keyOf } from '../../shared/kube/service.js';
import type { Explanation } from '../../shared/messages/explanation.js';
import { matches } from '../../shared/model/pool.js';
import { addTo } from '../../shared/util/lists.js';
import { eventsByUid } from './events.js';

/** What stands behind one Service. */
export interface Backends {
  /** The pods that its selector matches, other than those that have finished or are being deleted. */
  pods: Pod[];
  ready: Pod[];
  /** Why nothing is ready to take its traffic. */
  fault?: Explanation;
}

/** A workload that has no pod, and why. */
interface IdleWorkload {
  namespace?: string;
  labels?: Record<string, string>;
  fault: Explanation;
}

/**
 * Tells the backends of any Service in a namespace, or in the cluster. Nothing, if the user may not read pods.
 * With `only`, it reads the pods and endpoints of that one Service.
 */
export async function readBackends(
  api: Api,
  namespace?: string,
  only?: Service,
): Promise<((service: Service) => Backends) | undefined> {
  const ofPods = { ...UNFINISHED_PODS, labelSelector: only && selectorOf(only) };
  const ofSlices = { labelSelector: only && `${SERVICE_NAME_LABEL}=${only.metadata.name}` };
  const [deployments = [], statefulSets = [], pods, withEndpoints] = await Promise.all([
    api.list(pathOf('Deployment', namespace), {}, ifIdle('deployment')).catch(ignoring(403)),
    api.list(pathOf('StatefulSet', namespace), {}, ifIdle('statefulset')).catch(ignoring(403)),
    api.list(pathOf('Pod', namespace), { query: ofPods }, trimmedPod).catch(ignoring(403)),
    api
      .list(pathOf('EndpointSlice', namespace), { query: ofSlices }, (slice) =>
        hasReadyEndpoint(slice) ? serviceOfSlice(slice) : '',
      )
      .then((keys) => new Set(keys), ignoring(403)),
  ]);
  if (!pods) return undefined;
  // Or each Service would be compared with every pod.
  const byLabel = new Map<string, Pod[]>();
  for (const pod of pods.filter(({ metadata }) => !metadata.deletionTimestamp))
    for (const label of Object.entries(pod.metadata.labels ?? {}))
      addTo(byLabel, `${pod.metadata.namespace} ${label}`, pod);
  return (service) => {
    const { metadata, spec } = service;
    const candidates = Object.entries(spec.selector ?? {}).map(
      (label) => byLabel.get(`${metadata.namespace} ${label}`) ?? [],
    );
    const [fewest = []] = candidates.sort((a, b) => a.length - b.length);
    const own = fewest.filter((pod) => matches({ matchLabels: spec.selector }, pod.metadata.labels));
    const ready = own.filter((pod) => isReady(pod) || spec.publishNotReadyAddresses);
    const isBacked = ready.length > 0 || (withEndpoints?.has(keyOf(service)) ?? !hasSelector(service));
    return {
      pods: own,
      ready,
      fault: isBacked ? undefined : faultOf(service, own, [...deployments, ...statefulSets].flat()),
    };
  };
}

/** The API server has validated it as labels, so it can't add terms of its own. */
function selectorOf({ spec }: Service): string {
  return Object.entries(spec.selector ?? {})
    .map((label) => label.join('='))
    .join();
}

function ifIdle(kind: string): (workload: Deployment | ObjectOfKind['StatefulSet']) => IdleWorkload | [] {
  return ({ metadata: { namespace, name }, spec, status }) => {
    const about = { namespace, labels: spec?.template.metadata?.labels };
    const kubectl = (verb: string): string => `kubectl -n ${namespace} ${verb} ${kind}/${name}`;
    if (spec?.replicas === 0)
      return { ...about, fault: [`${kind}/${name} has 0 replicas`, `run ${kubectl('scale')} --replicas=1`] };
    const refusal = status?.conditions?.find(({ type }) => type === 'ReplicaFailure')?.message;
    return refusal
      ? { ...about, fault: [`${kind}/${name} can't make a pod (${refusal})`, `see ${kubectl('describe')}`] }
      : [];
  };
}

/** A pod that waits for a volume or for its network has the cause only in its Events. That costs a call for each Service. */
export async function withLastWarning(api: Api, backends: Backends): Promise<Backends> {
  const [pod] = backends.pods;
  if (!backends.fault || !pod || !/^(ContainerCreating|PodInitializing|Pending)$/.test(whyNotReady(pod)[0]))
    return backends;
  const { namespace, uid = '' } = pod.metadata;
  const events = await eventsByUid(api, namespace, `involvedObject.uid=${uid},type=Warning`).catch(ignoring(403));
  return { ...backends, fault: faultOfPod(pod, events?.get(uid)?.at(-1)?.message) };
}

function trimmedPod({ metadata: { name, namespace, uid, labels, deletionTimestamp }, spec, status }: Pod): Pod {
  const containers = [...(spec?.containers ?? []), ...(spec?.initContainers ?? [])].map(({ name, ports }) => ({
    name,
    ports,
  }));
  return {
    metadata: { name, namespace, uid, labels, deletionTimestamp },
    spec: { containers, nodeName: spec?.nodeName },
    status,
  };
}

function faultOf(service: Service, [pod]: Pod[], idle: IdleWorkload[]): Explanation {
  const { namespace } = service.metadata;
  if (!hasSelector(service))
    return ['it has no selector and no ready endpoint', 'give it a selector, or an EndpointSlice'];
  const workload = idle.find(
    (each) => each.namespace === namespace && matches({ matchLabels: service.spec.selector }, each.labels),
  );
  if (!pod && workload) return workload.fault;
  if (!pod)
    return [
      `no pod matches the selector ${selectorOf(service)}`,
      `compare it with kubectl -n ${namespace} get pods --show-labels`,
    ];
  return faultOfPod(pod);
}

export function faultOfPod(pod: Pod, warning?: string): Explanation {
  const { namespace, name } = pod.metadata;
  const [reason, command] = whyNotReady(pod);
  return [
    `pod ${name} is not ready (${withDetail(reason, warning)})`,
    `see kubectl -n ${namespace} ${command} ${name}`,
  ];
}

/** The scheduler ends each of its messages with a note on preemption. */
function withDetail(reason: string, message: string | undefined): string {
  return message ? `${reason}: ${message.replace(/\.? preemption: .*/s, '').slice(0, 300)}` : reason;
}

/** The reason, and the kubectl command that tells more. */
function whyNotReady({ status }: Pod): [string, string] {
  const unscheduled = status?.conditions?.find(({ type, status }) => type === 'PodScheduled' && status === 'False');
  if (unscheduled) return [withDetail(unscheduled.reason ?? 'Unschedulable', unscheduled.message), 'describe pod'];
  const container = [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])].find(
    ({ ready }) => !ready,
  );
  const { waiting, terminated, running } = container?.state ?? {};
  const exit = running ? undefined : (terminated ?? container?.lastState?.terminated);
  if (exit) return [`${waiting?.reason ?? exit.reason}: it crashes with exit code ${exit.exitCode}`, 'logs'];
  if (waiting?.reason) return [withDetail(waiting.reason, waiting.message), 'describe pod'];
  return [running ? 'its readiness probe does not pass' : (status?.phase ?? 'Pending'), 'describe pod'];
}
