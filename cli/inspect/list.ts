import { WEB_PORTS } from '../../features/host-names/host-name.js';
import { announcedOn } from '../../server/views/announced.js';
import { viewsFromLedger } from '../../server/views/ledger-view.js';
import type { ServiceView } from '../../server/views/service-view.js';
import { viewsFromServices } from '../../server/views/tenant-view.js';
import type { ClusterState } from '../../shared/allocator/cluster-state.js';
import { affectsPool } from '../../shared/allocator/ports-in-use.js';
import { ignoring } from '../../shared/kube/api-error.js';
import { splitKey } from '../../shared/kube/service.js';
import { describeUser } from '../../shared/messages/ports.js';
import type { LeaseState, LeaseView } from '../../shared/model/lease.js';
import { numbersFrom, runName, runsOf } from '../../shared/model/port-runs.js';
import type { Protocol } from '../../shared/model/ports.js';
import type { Parts, Portlease } from '../../shared/portlease.js';
import { printable } from '../../shared/util/errors.js';
import type { Format } from '../io/output.js';
import { endpoints, printData, table } from '../io/output.js';
import type { ListedName } from './route-names.js';
import { readRouteNames } from './route-names.js';

export interface ListOptions {
  namespace?: string;
  all?: boolean;
}

/** One row of `list`, in the form of its JSON. */
interface HeldPort {
  namespace: string;
  name: string;
  port: number;
  protocol: Protocol;
  outsidePort: number;
  addresses: string[];
  pool: string;
  /** `in-use` is a port that has no lease. `usedBy` then says who uses it. */
  state: LeaseState | 'in-use';
  usedBy?: string;
  /** For the state `foreign`: the other load balancer. */
  servedBy?: string;
  /** Why the Service has no ready pod, if it has none. */
  noReadyPod?: string;
  /** Where the ingress controller serves it too. */
  url?: string;
  /** On the ingress controller's web port: the `.local` hosts of other routes that lead here. */
  routeNames?: ListedName[];
  /** The ConfigMap, SRV records and router that have this port, if any has. */
  announced?: string[];
}

export async function heldPorts(
  cluster: Parts<'api' | 'ledger' | 'state' | 'records' | 'outputs'>,
  options: ListOptions,
): Promise<HeldPort[]> {
  const { namespace, all } = options;
  if (all) await cluster.records.previewScan(await cluster.state.poolAddresses());
  const { views, leases, state } = await viewsFromLedger(cluster, options, warn);
  const used = all && state ? usedPorts(state, leases, cluster.api.serverTime()) : [];
  return [...views.flatMap(portsIn), ...used.filter((held) => namespace === undefined || held.namespace === namespace)];
}

function warn(text: string): void {
  console.error(`Warning: ${text}`);
}

function portsIn({ service, servedBy, ports, noReadyPod, announced }: ServiceView): HeldPort[] {
  return ports.map(({ port, protocol, outsidePort, addresses, pool = '', state = 'bound', url }) => {
    const held = { ...splitKey(service), port, protocol, outsidePort, addresses, pool, state };
    const isAnothers = state === 'foreign';
    if (state !== 'bound' && !isAnothers) return held;
    const told = announced ? announcedOn(announced, { port: outsidePort, protocol }) : [];
    return {
      ...held,
      servedBy: isAnothers ? servedBy : undefined,
      url,
      noReadyPod: noReadyPod?.[0],
      announced: told.length > 0 ? told : undefined,
    };
  });
}

/** The ports that pods, nodes and distributions use on each pool's addresses. */
function usedPorts(state: ClusterState, leases: LeaseView, now: number): HeldPort[] {
  const rows = state.config.pools.flatMap((pool) =>
    state.usedPorts
      .all()
      .filter((used) => affectsPool(used, pool, state, leases, now))
      .sort((a, b) => a.port - b.port)
      .map(
        ({ user, port, protocol }): HeldPort => ({
          ...splitKey(user.kind === 'pod' || user.kind === 'external-ips' ? (user.name ?? '') : ''),
          port,
          protocol,
          outsidePort: port,
          addresses: state.addresses.forwardedFor(pool),
          pool: pool.name,
          state: 'in-use',
          usedBy: describeUser(user),
        }),
      ),
  );
  // A program that listens on several addresses is one row.
  return [...new Map(rows.map((row) => [JSON.stringify(row), row])).values()];
}

function stateOf({ state, servedBy = 'another load balancer', addresses }: HeldPort): string {
  if (state === 'foreign') return `${addresses.length > 0 ? 'served by' : 'waits for'} ${servedBy}`;
  return state === 'bound' && addresses.length === 0 ? 'pending' : state;
}

export function listRows(ports: HeldPort[]): string[][] {
  const announces = ports.some(({ announced }) => announced);

  const allButNumbers = (held: HeldPort): string => JSON.stringify({ ...held, port: 0, outsidePort: 0 });
  const rows = runsOf(ports, ({ outsidePort }) => outsidePort, allButNumbers).map((run) => {
    const [held] = run;
    return [
      held.usedBy ? `(${held.usedBy})` : `${held.namespace}/${held.name}`,
      runName(run),
      endpoints(held.addresses, numbersFrom(held.outsidePort, run.length), held.url),
      held.pool || '-',
      stateOf(held),
      ...(announces ? [held.announced?.join(',') ?? ''] : []),
    ];
  });
  return [['SERVICE', 'PORT', 'OUTSIDE', 'POOL', 'STATE', ...(announces ? ['ANNOUNCED'] : [])], ...rows];
}

export async function list(cluster: Portlease, options: ListOptions & { output: Format }): Promise<void> {
  const [fromLedger, routeNames] = await Promise.all([
    heldPorts(cluster, options).catch(ignoring(403)),
    readRouteNames(cluster, options.namespace),
  ]);
  const ports = fromLedger ?? (await viewsFromServices(cluster.api, options.namespace, warn)).flatMap(portsIn);
  for (const held of ports.filter(
    ({ outsidePort, protocol }) => protocol === 'TCP' && Object.values(WEB_PORTS).includes(outsidePort),
  )) {
    const here = routeNames.filter(({ addresses }) => addresses.some((address) => held.addresses.includes(address)));
    if (here.length > 0) held.routeNames = here;
  }
  const columns = [
    'namespace',
    'name',
    'port',
    'protocol',
    'addresses',
    'outsidePort',
    'pool',
    'state',
    ...(options.all ? ['usedBy' as const] : []),
    ...(ports.some(({ url }) => url) ? ['url' as const] : []),
  ] as const;
  const cells = ports.map((held) => columns.map((column) => [held[column] ?? ''].flat().join(' ')));
  const rows = options.output === 'csv' ? [[...columns], ...cells] : listRows(ports);
  printData(options.output, ports, rows, `No ports are leased${options.namespace ? ` in ${options.namespace}` : ''}.`);
  if (options.output === 'table' && routeNames.length > 0) {
    const states = { answered: 'answered', taken: 'another device has it', pending: 'pending' };
    const named = routeNames.map(({ name, addresses, route, state }) => [name, addresses.join(), route, states[state]]);
    console.log(`\n${table([['NAME', 'ADDRESS', 'ROUTE', 'STATE'], ...named])}`);
  }
  const notes = ports.flatMap(({ namespace, name, noReadyPod }) =>
    noReadyPod ? `${namespace}/${name} has no ready pod: ${noReadyPod}` : [],
  );
  // Not on stdout, where a script would take them for rows.
  if (options.output === 'table') for (const note of new Set(notes)) console.error(printable(note));
}
