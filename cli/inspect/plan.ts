import { type Admission, admissionOf, admit, type DryRun } from '../../shared/admission/admit.js';
import { dryRunOptions, reserve } from '../../shared/admission/reserve.js';
import { ASSIGNED_POOL, ASSIGNED_PORTS, parseAssigned } from '../../shared/allocator/annotations.js';
import { byAdoptionOrder, ownershipOf } from '../../shared/allocator/ownership.js';
import type { Protocol } from '../../shared/allocator/ports.js';
import { portName } from '../../shared/allocator/ports.js';
import type { Cluster } from '../../shared/cluster.js';
import { parseConfig } from '../../shared/config/parse.js';
import { CONFIG_KEY, CONFIG_NAME } from '../../shared/config/source.js';
import type { KubeObject } from '../../shared/kube/api.js';
import type { ConfigMap } from '../../shared/kube/config-maps.js';
import { listLoadBalancers, listNodePorts } from '../../shared/kube/list-services.js';
import type { Service } from '../../shared/kube/service.js';
import { assignedTo, keyOf, portsOf } from '../../shared/kube/service.js';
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
  service: string;
  result: 'granted' | 'refused' | 'pending' | 'not ours';
  pool?: string;
  ports: { port: number; protocol: Protocol; outsidePort: number }[];
  notes: string[];
}

/** Runs admission itself on a copy of the ledger. Gives whether nothing was refused. */
export async function plan(cluster: Cluster, options: PlanOptions): Promise<boolean> {
  const objects = options.filename ? await readManifests(options.filename) : [];
  const inline = objects.find(
    (object): object is ConfigMap => object.kind === 'ConfigMap' && object.metadata?.name === CONFIG_NAME,
  );
  if (options.config) cluster.config.assumed = parseConfig(await readText(options.config), options.config);
  else if (inline) cluster.config.assumed = parseConfig(inline.data?.[CONFIG_KEY] ?? '', CONFIG_NAME);

  const [ledger, state, nodePorts] = await Promise.all([
    cluster.dryRunLedger(),
    cluster.state({ readOnly: true }),
    listNodePorts(cluster.api),
  ]);
  const dryRun = { ledger, state: { ...state, nodePorts } };
  const namespace = options.namespace ?? cluster.api.credentials.namespace ?? 'default';
  const planned = options.filename
    ? await planManifests(cluster, objects, namespace, dryRun)
    : await planAdoption(cluster, dryRun, options.namespace);

  const rows = planned.flatMap(({ service, result, pool = '', ports, notes }) => {
    if (ports.length === 0) return [[service, '', result, pool, notes.join('; ')]];
    const about = (name: string): string[] => notes.filter((note) => note.startsWith(`${name} is served`));
    const general = notes.filter((note) => !ports.some((port) => about(portName(port)).includes(note)));
    return ports.map((port, index) => {
      const said = [
        ...about(portName(port)).map((note) => note.replace(/^.*?: /, '')),
        ...(index === 0 ? general : []),
      ];
      return [service, portName(port), `${port.outsidePort}`, pool, said.join('; ')];
    });
  });
  const none = options.filename ? 'These manifests hold no LoadBalancer Service.' : 'No Service waits to be adopted.';
  printData(options.output, planned, [['SERVICE', 'PORT', 'OUTSIDE', 'POOL', 'NOTE'], ...rows], none);
  return planned.every(({ result }) => result !== 'refused');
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
      planned.push(plannedOf(holder, await admit(cluster, request, Date.now() + 60_000, dryRun)));
    } else await dryRunOptions(dryRun.ledger).vacate?.(dryRun.ledger.cached.of(holder));
    for (const { nodePort, protocol = 'TCP' } of portsOf(object)) {
      if (nodePort) dryRun.state.nodePorts?.set(portName({ port: nodePort, protocol }), holder);
    }
  }
  return planned;
}

async function planAdoption(cluster: Cluster, dryRun: DryRun, namespace?: string): Promise<Planned[]> {
  const { state } = dryRun;
  const waiting = (service: Service): boolean =>
    ownershipOf(service, state.config) === 'ours' && assignedTo(service).length === 0;
  const planned: Planned[] = [];
  for (const service of (await listLoadBalancers(cluster.api)).filter(waiting).sort(byAdoptionOrder)) {
    const decision = await reserve(cluster, service, state, dryRunOptions(dryRun.ledger));
    if (namespace && namespace !== service.metadata.namespace) continue;
    planned.push(plannedOf(keyOf(service), admissionOf({ service }, decision, state)));
  }
  return planned;
}

function plannedOf(service: string, { result, denial, warnings, annotations }: Admission): Planned {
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
    notes: denial ? [denial] : warnings,
  };
}
