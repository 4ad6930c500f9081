import { networkInterfaces } from 'node:os';
import type { UsedPortsRecord } from '../../shared/model/port-user.js';

/** Far more than a node has. A host with hundreds of container bridges must not fill its record. */
const MAX_NETWORKS = 64;
const NO_HARDWARE_ADDRESS = '00:00:00:00:00:00';

/** This node's IPv4 addresses that have neighbours, one of which may be a pool's gateway. */
export function readNetworks(): NonNullable<UsedPortsRecord['networks']> {
  return Object.values(networkInterfaces())
    .flatMap((entries = []) => entries)
    .flatMap(({ family, internal, cidr, mac }) =>
      family === 'IPv4' && !internal && cidr && !cidr.endsWith('/32')
        ? { cidr, tunnel: mac === NO_HARDWARE_ADDRESS || undefined }
        : [],
    )
    .sort((a, b) => Number(!a.tunnel) - Number(!b.tunnel))
    .slice(0, MAX_NETWORKS);
}
