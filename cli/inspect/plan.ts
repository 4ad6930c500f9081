import { routeKindOf } from '../../features/host-names/routes/kinds.js';
import { routeIn } from '../../features/host-names/routes/route.js';
import { isBesideServiceLb } from '../../features/other-lbs/service-lb.js';
import { ledgerToPlanOn } from '../../server/views/read-ledger.js';
import type { Admission, AdmissionClients } from '../../shared/admission/admit.js';
import { admissionOf, admit } from '../../shared/admission/admit.js';
import { reviewOf } from '../../shared/admission/candidate.js';
import type { ClusterState } from '../../shared/allocator/cluster-state.js';
import { NOTHING_READ, withNodePorts } from '../../shared/allocator/other-services.js';
import { byAdoptionOrder, otherStatusWriter, ownershipOf } from '../../shared/allocator/ownership.js';
import { assignedTo } from '../../shared/annotations/assigned.js';
import { listLoadBalancers, listNodePorts } from '../../shared/cluster/list-services.js';
import { CONFIG_NAME, textIn } from '../../shared/config/source.js';
import { unknownNamespaces } from '../../shared/config/unknown-namespaces.js';
import type { ConfigMap, KubeObject, Service } from '../../shared/kube/objects.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import { keyOf, portsOf } from '../../shared/kube/service.js';
import { describeEffect } from '../../shared/messages/config-changes.js';
import { describeProblem } from '../../shared/messages/problems.js';
import { isLoss } from '../../shared/model/config-change.js';
import type { Config } from '../../shared/model/pool.js';
import { portName } from '../../shared/model/ports.js';
import { plannedName } from '../../shared/outputs/publishing.js';
import type { Parts, Portlease } from '../../shared/portlease.js';
import { publishingIn } from '../../shared/reconcile/plan-types.js';
import type { DryRun } from '../../shared/state/recovery.js';
import type { Forecast } from '../../shared/sweep/forecast.js';
import { forecast, noteName } from '../../shared/sweep/forecast.js';
import { openedByTakeOver, previewConfig } from '../../shared/sweep/preview.js';
import { isService, readManifests, readText } from '../io/manifests.js';
import type { Format } from '../io/output.js';
import { printData } from '../io/output.js';
import { asApplied } from './as-applied.js';
import type { Planned } from './plan-output.js';
import { changeToJson, changeToRows, toJson, toRows } from './plan-output.js';

export interface PlanOptions {
  filename?: string[];
  recursive?: boolean;
  config?: string;
  namespace?: string;
  output: Format;
}

/** Runs admission, or the reconciler's plan, on a copy of the ledger. Returns whether nothing is refused or lost. */
export async function planCommand(cluster: Portlease, options: PlanOptions): Promise<boolean> {
  const objects = options.filename ? await readManifests(options.filename, options.recursive) : [];
  const inline = objects.find(
    (object): object is ConfigMap => object.kind === 'ConfigMap' && object.metadata?.name === CONFIG_NAME,
  );
  const assumed = options.config
    ? await cluster.config.check(await readText(options.config), options.config)
    : inline && (await cluster.config.check(textIn(inline)));

  // Admission lists the node ports itself when one could be in the way. The manifests' own must be added to a list.
  const onlyAdmits = options.filename && !assumed && !objects.filter(isService).some(hasNodePort);
  const dryRun = await dryRunUnder(cluster, assumed, !onlyAdmits);
  // First, as running Services would take their new ports before any that is applied later.
  const previewed = assumed ? await previewConfig(cluster, dryRun) : [];
  // The plan of adoption has a row for each Service that is taken over.
  const changes = previewed.filter(({ isTakenOver }) => options.filename || !isTakenOver);
  for (const problem of assumed ? await unknownNamespaces(cluster.api, assumed, objects) : [])
    console.error(`Warning: ${describeProblem(problem)}`);
  const namespace = options.namespace ?? cluster.api.transport.defaultNamespace;
  const planned = options.filename
    ? await planManifests(cluster, objects, namespace, dryRun)
    : await planAdoption(cluster, dryRun, options.namespace);

  const none = options.filename ? 'These manifests hold no LoadBalancer Service.' : 'No Service waits to be adopted.';
  const header = ['SERVICE', 'PORT', 'OUTSIDE', 'POOL', 'NOTE'];
  printData(
    options.output,
    [...changes.map(changeToJson), ...planned.map(toJson)],
    [header, ...changes.flatMap(changeToRows), ...planned.flatMap(toRows)],
    assumed ? `This config changes no running Service. ${none}` : none,
  );
  return planned.every(({ admission }) => !admission.denial) && !changes.some(({ effects }) => effects.some(isLoss));
}

type PlanningRun = DryRun & { nodePorts?: Map<string, ServiceKey> };

/** A copy of the cluster's state to plan on, under its own config or another. */
export async function dryRunUnder(cluster: Portlease, assumed?: Config, listsNodePorts = true): Promise<PlanningRun> {
  const ledger = await ledgerToPlanOn(cluster, assumed);
  const [state, nodePorts] = await Promise.all([
    cluster.state.get({ readOnly: true, assumed }),
    listsNodePorts ? listNodePorts(cluster.api) : undefined,
  ]);
  const others = nodePorts ? withNodePorts(nodePorts) : { ...NOTHING_READ };
  return { ledger, state: { ...state, others }, nodePorts };
}

function hasNodePort(service: Service): boolean {
  return portsOf(service).some(({ nodePort }) => nodePort);
}

async function planManifests(
  cluster: AdmissionClients,
  objects: KubeObject[],
  fallback: string,
  dryRun: PlanningRun,
): Promise<Planned[]> {
  await addRoutes(cluster, objects, fallback, dryRun.state);
  const planned: Planned[] = [];
  const admitted = new Set<ServiceKey>();
  dryRun.state.others.isPlanned = (holder) => admitted.has(holder);
  for (const [index, object] of objects.entries()) {
    if (object.kind === 'Namespace') addNamespace(object, dryRun.state);
    if (!isService(object)) continue;
    const { name, generateName } = object.metadata;
    const namespace = object.metadata.namespace || fallback;
    const holder = `${namespace}/${name || `${generateName}*`}`;
    if (object.spec.type === 'LoadBalancer') {
      const admission = await admitAsApplied(cluster, object, { holder, namespace, uid: `${index}` }, dryRun);
      admitted.add(holder);
      planned.push({ service: holder, admission });
    } else dryRun.ledger.drop(dryRun.ledger.cached.of(holder));
    if (dryRun.nodePorts) addNodePorts(object, holder, dryRun.nodePorts);
  }
  return planned;
}

/** Admits the manifest as an update if the cluster has that Service, and otherwise as a new one. */
async function admitAsApplied(
  cluster: AdmissionClients,
  manifest: Service,
  { holder, namespace, uid }: { holder: ServiceKey; namespace: string; uid: string },
  dryRun: DryRun,
): Promise<Admission> {
  const old = manifest.metadata.name ? await cluster.services.get(holder) : undefined;
  const request = {
    uid,
    operation: old ? 'UPDATE' : 'CREATE',
    namespace,
    dryRun: true,
    object: old ? asApplied(manifest, old) : manifest,
    oldObject: old,
  };
  const admission = await admit(cluster, reviewOf(request), cluster.api.clock.now() + 60_000, dryRun);
  noteName(dryRun, holder, plannedName(admission.publishing ?? []));
  return admission;
}

function addNamespace({ metadata }: KubeObject, { namespaceLabels }: ClusterState): void {
  if (!metadata?.name) return;
  const { name, labels } = metadata;
  namespaceLabels.set(name, { ...namespaceLabels.get(name), ...labels, 'kubernetes.io/metadata.name': name });
}

function addNodePorts(service: Service, holder: ServiceKey, nodePorts: Map<string, ServiceKey>): void {
  for (const { nodePort, protocol = 'TCP' } of portsOf(service))
    if (nodePort) nodePorts.set(portName({ port: nodePort, protocol }), holder);
}

/** The manifests' routes count from the start, since a Service loses its name to one that is applied after it. */
async function addRoutes(
  { services }: Pick<AdmissionClients, 'services'>,
  objects: KubeObject[],
  fallback: string,
  { routing }: ClusterState,
): Promise<void> {
  if (!routing) return;
  const placed = objects.map((object) => ({
    ...object,
    metadata: { ...object.metadata, namespace: object.metadata?.namespace || fallback },
  }));
  for (const object of placed) {
    const kind = routeKindOf(object);
    if (kind) routing.routes.set(routeIn(kind, object));
  }
  if (!routing.routes.hasBackends) return;
  routing.services ??= await services.directory();
  const resourceVersion = `${Number.MAX_SAFE_INTEGER}`;
  for (const object of placed as KubeObject[])
    if (isService(object))
      routing.services.upsert({ ...object, metadata: { ...object.metadata, resourceVersion } }, false);
}

async function planAdoption(
  cluster: Parts<'api' | 'services'>,
  dryRun: DryRun,
  namespace?: string,
): Promise<Planned[]> {
  const { state, ledger } = dryRun;
  const waiting = (service: Service): boolean =>
    (ownershipOf(service, state, ledger.cached) === 'ours' || isBesideServiceLb(service, state.config)) &&
    assignedTo(service).length === 0;
  const planned: Planned[] = [];
  for (const service of (await listLoadBalancers(cluster.api)).filter(waiting).sort(byAdoptionOrder)) {
    const isTakenOver = Boolean(otherStatusWriter(service, ledger.cached, state));
    // The Services of other namespaces are planned too, since they take ports.
    const admission = adoptionOf(service, await forecast(cluster, dryRun, service), isTakenOver);
    if (admission && (!namespace || namespace === service.metadata.namespace))
      planned.push({ service: keyOf(service), admission });
  }
  return planned;
}

/** The forecast in the form of an admission, so that both are printed alike. */
function adoptionOf(
  service: Service,
  { observed: { state }, desired, decision }: Forecast,
  isTakenOver: boolean,
): Admission | undefined {
  if (!decision) return undefined;
  if (isTakenOver && decision.refusal)
    return { result: 'refused', denial: describeProblem(decision.refusal), warnings: [] };
  const admission = admissionOf({ service }, decision, state, publishingIn(desired));
  if (isTakenOver) admission.warnings.push(...openedByTakeOver(service, decision, state).map(describeEffect));
  return admission;
}
