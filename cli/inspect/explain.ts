import { outsideName, portName } from '../../shared/allocator/ports.js';
import { statusPorts } from '../../shared/allocator/service-status.js';
import { mappingsIn } from '../../shared/announce/mapping.js';
import type { Cluster } from '../../shared/cluster.js';
import { parseServiceKey } from '../../shared/config/values.js';
import { InputError, printable } from '../../shared/errors.js';
import { listNodePorts } from '../../shared/kube/list-services.js';
import type { Service } from '../../shared/kube/objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import { assignedTo, ingressOf, isCompanion, OUR_CLASS, statusAddresses } from '../../shared/kube/service.js';
import { describePlacement } from '../../shared/messages/ports.js';
import { describeProblem } from '../../shared/messages/problems.js';
import { driftOf } from '../../shared/reconcile/drift.js';
import { observe } from '../../shared/reconcile/observe.js';
import { endpoint, type Format, printJson, table } from '../output.js';
import { announcedFor, announcedRows } from './announced.js';
import { leftoverFinalizer } from './finalizer.js';

const COPIED_ENDPOINTS =
  "its companion is in portlease's namespace. While portlease is down, that one's endpoints go stale and it outlives this Service";

/** Returns whether the Service is served in full. */
export async function explain(
  cluster: Cluster,
  name: string,
  options: { namespace?: string; output: Format },
): Promise<boolean> {
  const namespace = options.namespace ?? cluster.api.transport.defaultNamespace;
  const key = parseServiceKey(name.includes('/') ? name : `${namespace}/${name}`);
  await cluster.previewUsedPorts();
  const [observed, leases, nodePorts] = await Promise.all([
    observe(cluster, key, { everyDataPlane: true, readOnly: true }),
    cluster.dryRunLedger(),
    listNodePorts(cluster.api),
  ]);
  const { service } = observed;
  if (!service) {
    const left = leases.cached.of(key).map((lease) => `${portName(lease)} (${lease.state})`);
    const remedy =
      left.length > 0 ? `. The ledger still has ${left.join(', ')} under its name` : ': see portlease list';
    throw new InputError(`there is no Service ${key}${remedy}`);
  }

  const { plan, problems, actions, unannounced } = driftOf(
    { ...observed, state: { ...observed.state, nodePorts } },
    leases.cached,
    cluster.now(),
  );
  const { decision } = plan;
  const addresses = statusAddresses(service);
  const shown = new Set(statusPorts(service).map(portName));
  const unavailable = (ingressOf(service)[0]?.ports ?? []).filter((port) => port.error).map(portName);
  const ports = (decision?.placements ?? []).map(({ grant, why }) => ({
    port: grant.port,
    protocol: grant.protocol,
    outsidePort: grant.outside,
    shown: shown.has(outsideName(grant)) && !unavailable.includes(outsideName(grant)),
    why: describePlacement(why),
  }));
  const served = decision !== undefined && problems.length === 0 && ports.every((port) => port.shown);
  const leftover = leftoverFinalizer(service, plan.ownership);
  const notes = [
    ...(decision ? decision.caveats.map(describeProblem) : [whyNotOurs(service, plan.otherWriter)]),
    ...[...problems, ...unannounced.filter((each) => !decision?.caveats.some((caveat) => caveat === each))].map(
      describeProblem,
    ),
    ...(leftover ? [leftover.join(': ')] : []),
    ...(plan.forward?.forwarder.copiesEndpoints ? [COPIED_ENDPOINTS] : []),
    ...(decision?.refusal?.code === 'pool-removed'
      ? assignedTo(service).map((grant) => `${portName(grant)} stays on port ${grant.outside}`)
      : []),
    ...(actions.length > 0 ? [`portlease has yet to: ${actions.join(', ')}. If this lasts, run portlease doctor`] : []),
  ];
  const query = { fieldSelector: `involvedObject.uid=${service.metadata.uid},source=portlease` };
  const events = (await cluster.api.list(pathOf('Event', service.metadata.namespace), { query }))
    .map(({ lastTimestamp = '', reason = '', message = '' }) => ({ time: lastTimestamp, reason, message }))
    .sort((a, b) => a.time.localeCompare(b.time));

  const state = served ? 'served' : decision ? 'pending' : 'not served by portlease';
  const { pool } = decision ?? {};
  const announced = announcedFor(key, observed.outputs, mappingsIn(observed.state.usedPorts.records), cluster.now());
  if (options.output === 'json') {
    printJson({
      service: key,
      state,
      pool: pool?.name,
      dataPlane: pool?.dataPlane,
      addresses,
      ports,
      announced,
      notes,
      events,
    });
    return served;
  }
  console.log(`${key} is ${state}${pool ? ` in pool ${pool.name} (${pool.dataPlane})` : ''}.`);
  const rows = ports.map((port) => [
    portName(port),
    (port.shown ? addresses : ['<pending>']).map((address) => endpoint(address, port.outsidePort)).join(','),
    port.why,
  ]);
  if (rows.length > 0) console.log(`\n${table([['PORT', 'OUTSIDE', 'WHY'], ...rows])}`);
  const told = announcedRows(announced);
  if (told.length > 0) console.log(`\n${table([['ANNOUNCED BY', 'VALUE'], ...told])}`);
  if (notes.length > 0) console.log(`\n${notes.map((note) => `- ${printable(note)}`).join('\n')}`);
  if (events.length > 0)
    console.log(`\n${table([['TIME', 'EVENT', 'MESSAGE'], ...events.map((event) => Object.values(event))])}`);
  return served;
}

function whyNotOurs(service: Service, other?: string): string {
  const { type, loadBalancerClass } = service.spec;
  if (type !== 'LoadBalancer') return `its type is ${type}: set type: LoadBalancer`;
  if (service.metadata.deletionTimestamp) return 'it is being deleted';
  if (isCompanion(service)) return "it is a companion, which carries another Service's leased ports";
  if (loadBalancerClass) return `its class is ${loadBalancerClass}, and portlease serves ${OUR_CLASS}`;
  if (other)
    return `another load balancer (${other}) wrote its status: stop that one, then set takeOver and defaultClass to true`;
  return `defaultClass is false: create it with loadBalancerClass: ${OUR_CLASS}, or set defaultClass: true`;
}
