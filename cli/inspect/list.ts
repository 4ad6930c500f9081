import type { LeaseState } from '../../shared/allocator/lease.js';
import { isHeld } from '../../shared/allocator/lease.js';
import { poolNamed } from '../../shared/allocator/pool.js';
import type { Protocol } from '../../shared/allocator/ports.js';
import { portName } from '../../shared/allocator/ports.js';
import type { Cluster } from '../../shared/cluster.js';
import { ConfigError } from '../../shared/config/parse.js';
import { listLoadBalancers } from '../../shared/kube/list-services.js';
import { ingressOf, keyOf, splitKey } from '../../shared/kube/service.js';
import { endpoint, type Format, printData } from '../output.js';

export interface HeldPort {
  namespace: string;
  name: string;
  port: number;
  protocol: Protocol;
  outsidePort: number;
  addresses: string[];
  pool: string;
  state: LeaseState;
}

export interface ListOptions {
  namespace?: string;
  all?: boolean;
}

export async function heldPorts(cluster: Cluster, { namespace, all }: ListOptions): Promise<HeldPort[]> {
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
  const shown = new Map(services.map((service) => [keyOf(service), ingressOf(service).flatMap(({ ip }) => ip ?? [])]));
  const now = Date.now();
  return leases
    .all()
    .filter((lease) => isHeld(lease, now) || (all && lease.state === 'remembered'))
    .sort(
      (a, b) =>
        a.holder.localeCompare(b.holder) || a.servicePort - b.servicePort || a.protocol.localeCompare(b.protocol),
    )
    .map(({ holder, servicePort, protocol, port, pool, state }): HeldPort => {
      const configured = clusterState ? poolNamed(clusterState.config, pool) : undefined;
      const live = state === 'bound' || state === 'foreign';
      const addresses = live ? shown.get(holder) : configured && clusterState?.addresses.servingFor(configured, holder);
      return {
        ...splitKey(holder),
        port: servicePort,
        protocol,
        outsidePort: port,
        addresses: addresses ?? [],
        pool,
        state,
      };
    })
    .filter((held) => namespace === undefined || held.namespace === namespace);
}

export function listRows(ports: HeldPort[]): string[][] {
  const rows = ports.map((held) => [
    `${held.namespace}/${held.name}`,
    portName(held),
    (held.addresses.length > 0 ? held.addresses : ['<pending>'])
      .map((address) => endpoint(address, held.outsidePort))
      .join(','),
    held.pool,
    held.state,
  ]);
  return [['SERVICE', 'PORT', 'OUTSIDE', 'POOL', 'STATE'], ...rows];
}

export async function list(cluster: Cluster, options: ListOptions & { output: Format }): Promise<void> {
  const ports = await heldPorts(cluster, options);
  const columns = ['namespace', 'name', 'port', 'protocol', 'addresses', 'outsidePort', 'pool', 'state'] as const;
  const cells = ports.map((held) => columns.map((column) => [held[column]].flat().join(' ')));
  const rows = options.output === 'csv' ? [[...columns], ...cells] : listRows(ports);
  printData(options.output, ports, rows, `No ports are leased${options.namespace ? ` in ${options.namespace}` : ''}.`);
}
