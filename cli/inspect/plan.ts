import { type Admission, admissionOf, admit, type DryRun } from '../../shared/admission/admit.js';
import { warningsOf } from '../../shared/admission/review.js';
import { ASSIGNED_POOL, ASSIGNED_PORTS, parseAssigned } from '../../shared/allocator/annotations.js';
import { byAdoptionOrder, ownershipOf } from '../../shared/allocator/ownership.js';
import type { Port } from '../../shared/allocator/ports.js';
import { portName } from '../../shared/allocator/ports.js';
import type { Cluster } from '../../shared/cluster.js';
import { parseConfig } from '../../shared/config/parse.js';
import { CONFIG_KEY, CONFIG_NAME } from '../../shared/config/source.js';
import { listLoadBalancers, listNodePorts } from '../../shared/kube/list-services.js';
import type { ConfigMap, KubeObject, Service } from '../../shared/kube/objects.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import { assignedTo, keyOf, portsOf } from '../../shared/kube/service.js';
import { allocate, dryRunOptions } from '../../shared/ledger/allocate.js';
import { describePlacement } from '../../shared/messages/ports.js';
import { plan } from '../../shared/reconcile/plan.js';
import { isService, readManifests, readText } from '../manifests.js';
import { type Format, printData } from '../output.js';
import { asApplied } from './as-applied.js';

export interface PlanOptions {
  filename?: string[];
  config?: string;
  namespace?: string;
  output: Format;
}

interface Planned {
  service: ServiceKey;
  admission: Admission;
}

/** Runs admission, or the reconciler's plan, on a copy of the ledger. Returns whether nothing was refused. */
export async function planCommand(cluster: Cluster, options: PlanOptions): Promise<boolean> {
  const objects = options.filename ? await readManifests(options.filename) : [];
  const inline = objects.find(
    (object): object is ConfigMap => object.kind === 'ConfigMap' && object.metadata?.name === CONFIG_NAME,
  );
  if (options.config) cluster.config.assumed = parseConfig(await readText(options.config), options.config);
  else if (inline) cluster.config.assumed = parseConfig(inline.data?.[CONFIG_KEY] ?? '', CONFIG_NAME);

  await cluster.previewUsedPorts();
  const [ledger, state, nodePorts] = await Promise.all([
    cluster.dryRunLedger(),
    cluster.state({ readOnly: true }),
    listNodePorts(cluster.api),
  ]);
  const dryRun = { ledger, state: { ...state, nodePorts } };
  const namespace = options.namespace ?? cluster.api.transport.defaultNamespace;
  const planned = options.filename
    ? await planManifests(cluster, objects, namespace, dryRun)
    : await planAdoption(cluster, dryRun, options.namespace);

  const none = options.filename ? 'These manifests hold no LoadBalancer Service.' : 'No Service waits to be adopted.';
  const header = ['SERVICE', 'PORT', 'OUTSIDE', 'POOL', 'NOTE'];
  printData(options.output, planned.map(toJson), [header, ...planned.flatMap(toRows)], none);
  return planned.every(({ admission }) => !admission.denial);
}

async function planManifests(
  cluster: Cluster,
  objects: KubeObject[],
  fallback: string,
  dryRun: DryRun,
): Promise<Planned[]> {
  const planned: Planned[] = [];
  for (const [index, object] of objects.entries()) {
    if (object.kind === 'Namespace' && object.metadata?.name) {
      const { name, labels } = object.metadata;
      dryRun.state.namespaceLabels?.set(name, {
        ...dryRun.state.namespaceLabels.get(name),
        ...labels,
        'kubernetes.io/metadata.name': name,
      });
    }
    if (!isService(object)) continue;
    const { name, generateName } = object.metadata;
    const namespace = object.metadata.namespace || fallback;
    const holder = `${namespace}/${name || `${generateName}*`}`;
    const old = name ? await cluster.service(holder) : undefined;
    if (object.spec.type === 'LoadBalancer') {
      const request = {
        uid: `${index}`,
        operation: old ? 'UPDATE' : 'CREATE',
        namespace,
        dryRun: true,
        object: old ? asApplied(object, old) : object,
        oldObject: old,
      };
      planned.push({ service: holder, admission: await admit(cluster, request, Date.now() + 60_000, dryRun) });
    } else dryRun.ledger.drop(dryRun.ledger.cached.of(holder));
    for (const { nodePort, protocol = 'TCP' } of portsOf(object)) {
      if (nodePort) dryRun.state.nodePorts?.set(portName({ port: nodePort, protocol }), holder);
    }
  }
  return planned;
}

async function planAdoption(cluster: Cluster, dryRun: DryRun, namespace?: string): Promise<Planned[]> {
  // The agents' pools are planned too.
  const state = { ...dryRun.state, manages: () => true };
  const waiting = (service: Service): boolean =>
    ownershipOf(service, state, dryRun.ledger.cached) === 'ours' && assignedTo(service).length === 0;
  const planned: Planned[] = [];
  for (const service of (await listLoadBalancers(cluster.api)).filter(waiting).sort(byAdoptionOrder)) {
    const key = keyOf(service);
    const { decision } = await allocate(cluster, state, dryRunOptions(dryRun.ledger), (current, leases) =>
      plan({ key, service, state: current, forwarders: new Map() }, leases, cluster.now()),
    );
    if (!decision || (namespace && namespace !== service.metadata.namespace)) continue;
    planned.push({ service: key, admission: admissionOf({ service }, decision, state) });
  }
  return planned;
}

interface PlannedJson {
  service: ServiceKey;
  result: 'granted' | 'refused' | 'pending' | 'not ours';
  pool?: string;
  ports: (Port & { outsidePort: number })[];
  notes: string[];
}

function toJson({ service, admission }: Planned): PlannedJson {
  const { result, denial, annotations } = admission;
  const ports = parseAssigned(annotations?.[ASSIGNED_PORTS]).map(({ port, protocol, outside }) => ({
    port,
    protocol,
    outsidePort: outside,
  }));
  return {
    service,
    result: denial ? 'refused' : result === 'ignored' ? 'not ours' : ports.length > 0 ? 'granted' : 'pending',
    pool: annotations?.[ASSIGNED_POOL],
    ports,
    notes: denial ? [denial] : warningsOf(admission),
  };
}

function toRows(planned: Planned): string[][] {
  const { service, result, pool = '', ports, notes } = toJson(planned);
  if (ports.length === 0) return [[service, '', result, pool, notes.join('; ')]];
  const { moves = [], warnings } = planned.admission;
  const reasons = new Map(moves.map(({ grant, why }) => [portName(grant), describePlacement(why)]));
  return ports.map((port, index) => {
    const note = [reasons.get(portName(port)) ?? [], index === 0 ? warnings : []].flat().join('; ');
    return [service, portName(port), `${port.outsidePort}`, pool, note];
  });
}
