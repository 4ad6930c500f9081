import { otherStatusWriter, statusPorts } from '../../shared/allocator/ownership.js';
import { outsideName, portName } from '../../shared/allocator/ports.js';
import type { Cluster } from '../../shared/cluster.js';
import { parseServiceKey } from '../../shared/config/values.js';
import { InputError } from '../../shared/errors.js';
import { listNodePorts } from '../../shared/kube/list-services.js';
import { pathOf } from '../../shared/kube/paths.js';
import type { Service } from '../../shared/kube/service.js';
import { assignedTo, ingressOf, isCompanion, OUR_CLASS } from '../../shared/kube/service.js';
import { compare } from '../../shared/reconcile/drift.js';
import { readHelpers } from '../../shared/reconcile/observe.js';
import { warningsOf } from '../../shared/reconcile/report.js';
import { endpoint, type Format, printable, table } from '../output.js';

interface ServiceEvent {
  reason: string;
  message: string;
  lastTimestamp?: string;
}

/** Gives whether the Service is served in full. */
export async function explain(
  cluster: Cluster,
  name: string,
  options: { namespace?: string; output: Format },
): Promise<boolean> {
  const namespace = options.namespace ?? cluster.api.credentials.namespace ?? 'default';
  const holder = parseServiceKey(name.includes('/') ? name : `${namespace}/${name}`);
  const [service, helpers, clusterState, leases, nodePorts] = await Promise.all([
    cluster.service(holder),
    readHelpers(cluster, holder),
    cluster.state({ readOnly: true }),
    cluster.dryRunLedger(),
    listNodePorts(cluster.api),
  ]);
  if (!service) {
    const left = leases.cached.of(holder).map((lease) => `${portName(lease)} (${lease.state})`);
    const remedy =
      left.length > 0 ? `. The ledger still has ${left.join(', ')} under its name` : ': see portlease list';
    throw new InputError(`there is no Service ${holder}${remedy}`);
  }

  const { intent, troubles, differences } = compare(
    cluster,
    holder,
    service,
    helpers,
    { ...clusterState, nodePorts },
    leases.cached,
  );
  const { decision } = intent;
  const addresses = ingressOf(service).flatMap(({ ip }) => ip ?? []);
  const shown = new Set(statusPorts(service).map(portName));
  const unavailable = (ingressOf(service)[0]?.ports ?? []).filter((port) => port.error).map(portName);
  const ports = (decision?.reasons ?? []).map(({ grant, why }) => ({
    port: grant.port,
    protocol: grant.protocol,
    outsidePort: grant.outside,
    shown: shown.has(outsideName(grant)) && !unavailable.includes(outsideName(grant)),
    why,
  }));
  const served = decision?.kind === 'granted' && troubles.length === 0 && ports.every((port) => port.shown);
  const notes = [
    ...(decision ? warningsOf(service, decision) : [whyNotOurs(service)]),
    ...troubles.map(({ message }) => message),
    ...(decision?.kind === 'stranded'
      ? assignedTo(service).map((grant) => `${portName(grant)} stays on port ${grant.outside}`)
      : []),
    ...(differences.length > 0
      ? [`portlease has yet to: ${differences.join(', ')}. If this lasts, run portlease doctor`]
      : []),
  ];
  const query = { fieldSelector: `involvedObject.uid=${service.metadata.uid},source=portlease` };
  const events = (await cluster.api.list<ServiceEvent>(pathOf('Event', service.metadata.namespace), { query }))
    .map(({ lastTimestamp = '', reason, message }) => ({ time: lastTimestamp, reason, message }))
    .sort((a, b) => a.time.localeCompare(b.time));

  const state = served ? 'served' : decision ? 'pending' : 'not served by portlease';
  const { pool } = decision ?? {};
  if (options.output === 'json') {
    console.log(
      JSON.stringify(
        { service: holder, state, pool: pool?.name, dataPlane: pool?.dataPlane, addresses, ports, notes, events },
        null,
        2,
      ),
    );
    return served;
  }
  console.log(`${holder} is ${state}${pool ? ` in pool ${pool.name} (${pool.dataPlane})` : ''}.`);
  const rows = ports.map((port) => [
    portName(port),
    (port.shown ? addresses : ['<pending>']).map((address) => endpoint(address, port.outsidePort)).join(','),
    port.why,
  ]);
  if (rows.length > 0) console.log(`\n${table([['PORT', 'OUTSIDE', 'WHY'], ...rows])}`);
  if (notes.length > 0) console.log(`\n${notes.map((note) => `- ${printable(note)}`).join('\n')}`);
  if (events.length > 0)
    console.log(`\n${table([['TIME', 'EVENT', 'MESSAGE'], ...events.map((event) => Object.values(event))])}`);
  return served;
}

function whyNotOurs(service: Service): string {
  const { type, loadBalancerClass } = service.spec;
  if (type !== 'LoadBalancer') return `its type is ${type}: set type: LoadBalancer`;
  if (service.metadata.deletionTimestamp) return 'it is being deleted';
  if (isCompanion(service)) return "it is a companion, which carries another Service's leased ports";
  if (loadBalancerClass) return `its class is ${loadBalancerClass}, and portlease serves ${OUR_CLASS}`;
  const rival = otherStatusWriter(service);
  if (rival)
    return `another load balancer (${rival}) wrote its status: stop that one, then set takeOver and defaultClass to true`;
  return `defaultClass is false: create it with loadBalancerClass: ${OUR_CLASS}, or set defaultClass: true`;
}
