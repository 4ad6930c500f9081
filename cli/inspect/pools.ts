import { isIP } from 'node:net';
import { isNodesEntry } from '../../shared/model/network.js';
import { formatSpans } from '../../shared/model/ports.js';
import { usageOf } from '../../shared/model/usage.js';
import type { Portlease } from '../../shared/portlease.js';
import type { Format } from '../io/output.js';
import { printData } from '../io/output.js';

const WIDTH = 20;

/** Only an empty pool looks empty, and only a full one full. */
export function fullness(used: number, size: number): string {
  const scaled = (scale: number): number =>
    used >= size ? scale : used === 0 ? 0 : Math.min(Math.max(Math.round((scale * used) / size), 1), scale - 1);
  return `[${'#'.repeat(scaled(WIDTH)).padEnd(WIDTH, '.')}] ${scaled(100)}%`;
}

export async function pools(cluster: Portlease, { output }: { output: Format }): Promise<void> {
  const [{ config, addresses }, leases] = await Promise.all([
    cluster.state.get({ readOnly: true }),
    cluster.ledger.read(),
  ]);
  const data = config.pools.map((pool) => ({
    name: pool.name,
    dataPlane: pool.dataPlane,
    range: formatSpans(pool.range),
    ...usageOf(pool, leases.all(), Date.now()),
    // Only the agent can turn an interface's name into addresses.
    addresses: [
      ...addresses.forwardedFor(pool),
      ...pool.addresses.filter((entry) => !isNodesEntry(entry) && !isIP(entry)),
    ],
    publicAddresses: pool.publicAddresses,
  }));
  const rows = data.map((pool) => [
    pool.name,
    pool.dataPlane,
    pool.range,
    `${pool.used}/${pool.size}`,
    fullness(pool.used, pool.size),
    `${pool.outsideRange}`,
    (pool.addresses.join(',') || '<none>') +
      (pool.publicAddresses.length > 0 ? ` as ${pool.publicAddresses.join(',')}` : ''),
  ]);
  printData(output, data, [['NAME', 'DATA PLANE', 'RANGE', 'USED', 'FULL', 'OUTSIDE RANGE', 'ADDRESSES'], ...rows], '');
}
