import { type Admission, admissionOf, admit, type Trial } from '../../shared/admission/admit.js';
import { rehearsing, reserve } from '../../shared/admission/reserve.js';
import { assignedTo, holderOf, portsOf, type Service } from '../../shared/claims/service.js';
import { byAdoptionOrder, standingOf } from '../../shared/claims/standing.js';
import type { Cluster } from '../../shared/cluster.js';
import { parseConfig } from '../../shared/config/parse.js';
import { CONFIG_KEY, CONFIG_NAME } from '../../shared/config/source.js';
import type { KubeObject } from '../../shared/kube/api.js';
import type { ConfigMap } from '../../shared/kube/config-maps.js';
import { listLoadBalancers, listNodePorts } from '../../shared/kube/services.js';
import { ASSIGNED_POOL, ASSIGNED_PORTS, parseAssigned } from '../../shared/leasing/annotations.js';
import { type Protocol, portName } from '../../shared/leasing/ports.js';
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

  const [ledger, facts, nodePorts] = await Promise.all([
    cluster.rehearsal(),
    cluster.facts({ readOnly: true }),
    listNodePorts(cluster.api),
  ]);
  const trial = { ledger, facts: { ...facts, nodePorts } };
  const namespace = options.namespace ?? cluster.api.credentials.namespace ?? 'default';
  const planned = options.filename
    ? await planManifests(cluster, objects, namespace, trial)
    : await planAdoption(cluster, trial, options.namespace);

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
  trial: Trial,
): Promise<Planned[]> {
  const planned: Planned[] = [];
  for (const [index, object] of objects.entries()) {
    if (object.kind === 'Namespace' && object.metadata?.name) {
      const { name, labels } = object.metadata;
      trial.facts.namespaceLabels?.set(name, {
        ...trial.facts.namespaceLabels.get(name),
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
      planned.push(plannedOf(holder, await admit(cluster, request, Date.now() + 60_000, trial)));
    } else await rehearsing(trial.ledger).vacate?.(trial.ledger.cached.of(holder));
    for (const { nodePort, protocol = 'TCP' } of portsOf(object)) {
      if (nodePort) trial.facts.nodePorts?.set(portName({ port: nodePort, protocol }), holder);
    }
  }
  return planned;
}

async function planAdoption(cluster: Cluster, trial: Trial, namespace?: string): Promise<Planned[]> {
  const { facts } = trial;
  const waiting = (service: Service): boolean =>
    standingOf(service, facts.config) === 'ours' && assignedTo(service).length === 0;
  const planned: Planned[] = [];
  for (const service of (await listLoadBalancers(cluster.api)).filter(waiting).sort(byAdoptionOrder)) {
    const decision = await reserve(cluster, service, facts, rehearsing(trial.ledger));
    if (namespace && namespace !== service.metadata.namespace) continue;
    planned.push(plannedOf(holderOf(service), admissionOf({ service }, decision, facts)));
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
