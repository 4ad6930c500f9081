import type { ClusterState } from '../../shared/allocator/cluster-state.js';
import type { LeaseState, LeaseView } from '../../shared/allocator/lease.js';
import { isHeld } from '../../shared/allocator/lease.js';
import { poolNamed } from '../../shared/allocator/pool.js';
import type { Protocol } from '../../shared/allocator/ports.js';
import { portName } from '../../shared/allocator/ports.js';
import { affectsPool } from '../../shared/allocator/ports-in-use.js';
import { addressesShownFor } from '../../shared/allocator/service-status.js';
import { hasWishes } from '../../shared/announce/wishes.js';
import type { Cluster } from '../../shared/cluster.js';
import { ConfigError } from '../../shared/config/parse.js';
import { ignoring } from '../../shared/kube/api-error.js';
import { listLoadBalancers } from '../../shared/kube/list-services.js';
import type { Service } from '../../shared/kube/objects.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import { keyOf, splitKey } from '../../shared/kube/service.js';
import { describeUser } from '../../shared/messages/ports.js';
import { endpoints, type Format, printData } from '../output.js';
import type { Announced } from './announced.js';
import { announcedFor, announcedOn } from './announced.js';
import { portsInNamespace } from './tenant-view.js';

export interface HeldPort {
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
  /** The ConfigMap, SRV records and router that have this port, if any has. */
  announced?: string[];
}

export interface ListOptions {
  namespace?: string;
  all?: boolean;
}

export async function heldPorts(cluster: Cluster, { namespace, all }: ListOptions): Promise<HeldPort[]> {
  if (all) await cluster.previewUsedPorts();
  const [leases, services, clusterState] = await Promise.all([
    cluster.ledger.read(),
    listLoadBalancers(cluster.api),
    // The ledger is worth seeing even while the config is broken.
    cluster.state({ readOnly: true }).catch((error: unknown) => {
      if (!(error instanceof ConfigError)) throw error;
      console.error(`Warning: ${error.message}`);
    }),
  ]);
  for (const { fault } of leases.blocks) if (fault) console.error(`Warning: ${fault.message}`);
  const byKey = new Map(services.map((service) => [keyOf(service), service]));
  const now = cluster.now();
  const announced = await announcements(cluster, services.filter(hasWishes));
  const leased = leases
    .all()
    .filter((lease) => isHeld(lease, now) || (all && lease.state === 'remembered'))
    .sort(
      (a, b) =>
        a.holder.localeCompare(b.holder) || a.servicePort - b.servicePort || a.protocol.localeCompare(b.protocol),
    )
    .map(({ holder, servicePort, protocol, port, pool, state }): HeldPort => {
      const configured = clusterState ? poolNamed(clusterState.config, pool) : undefined;
      const ofHolder = state === 'bound' && announced.get(holder);
      const told = ofHolder ? announcedOn(ofHolder, { port, protocol }) : [];
      const live = state === 'bound' || state === 'foreign';
      const service = byKey.get(holder);
      const addresses = live
        ? service && addressesShownFor(service, { port, protocol })
        : configured && clusterState?.addresses.forwardedFor(configured, holder);
      return {
        ...splitKey(holder),
        port: servicePort,
        protocol,
        outsidePort: port,
        addresses: addresses ?? [],
        pool,
        state,
        ...(told.length > 0 && { announced: told }),
      };
    });
  const used = all && clusterState ? usedPorts(clusterState, leases, now) : [];
  return [...leased, ...used].filter((held) => namespace === undefined || held.namespace === namespace);
}

async function announcements(cluster: Cluster, services: Service[]): Promise<Map<ServiceKey, Announced>> {
  if (services.length === 0) return new Map();
  const [stored, mappings] = await Promise.all([cluster.outputs.list(), cluster.usedPorts.freshMappings()]);
  const announced = new Map<ServiceKey, Announced>();
  for (const key of services.map(keyOf))
    announced.set(key, announcedFor(key, await stored.outputsOf(key), mappings, cluster.now()));
  return announced;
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

export function listRows(ports: HeldPort[]): string[][] {
  const announces = ports.some(({ announced }) => announced);
  const rows = ports.map((held) => [
    held.usedBy ? `(${held.usedBy})` : `${held.namespace}/${held.name}`,
    portName(held),
    endpoints(held.addresses, held.outsidePort),
    held.pool,
    held.state === 'bound' && held.addresses.length === 0 ? 'pending' : held.state,
    ...(announces ? [held.announced?.join(',') ?? ''] : []),
  ]);
  return [['SERVICE', 'PORT', 'OUTSIDE', 'POOL', 'STATE', ...(announces ? ['ANNOUNCED'] : [])], ...rows];
}

export async function list(cluster: Cluster, options: ListOptions & { output: Format }): Promise<void> {
  const ports =
    (await heldPorts(cluster, options).catch(ignoring(403))) ??
    (await portsInNamespace(cluster.api, options.namespace));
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
  ] as const;
  const cells = ports.map((held) => columns.map((column) => [held[column] ?? ''].flat().join(' ')));
  const rows = options.output === 'csv' ? [[...columns], ...cells] : listRows(ports);
  printData(options.output, ports, rows, `No ports are leased${options.namespace ? ` in ${options.namespace}` : ''}.`);
}
