import type { Addresses } from '../addresses/addresses.js';
import type { ServiceKey } from '../kube/service.js';
import type { Network } from '../model/network.js';
import type { Config, Pool } from '../model/pool.js';
import type { Port } from '../model/ports.js';
import type { HostRefusal } from '../model/refusal.js';
import type { UsedPorts } from '../model/used-ports.js';
import type { ReadServices } from './siblings.js';

/** All that a decision needs beside the Service and the ledger. It is read first, so that deciding does no I/O. */
export interface ClusterState {
  /** portlease's own namespace. */
  namespace: string;
  config: Config;
  /** Why the config can't be used. `config` then has no pools. */
  configError?: Error;
  network: Network;
  usedPorts: UsedPorts;

  /** Other Services, read only when a decision asks for them. */
  services?: ReadServices;
  /** In a dry run of several manifests: the earlier ones, which count as stored. */
  planned?: ReadonlySet<ServiceKey>;
  /** Each node port in use, by `portName`. Without a watch it is read only when a new port is at stake. */
  nodePorts?: ReadonlyMap<string, ServiceKey>;
  /** The Services for which a port of a pool is shown or forwarded. It is read along with `nodePorts`. */
  openFor?(pool: string, port: Port): ServiceKey[];
  /** Ports that the agent's host would not let it listen on, by `portName`. */
  hostRefused?: Map<string, HostRefusal>;
  /** Those that it refused in the last minutes. A Service does not leave a port that works to try one of these again. */
  recentlyRefused?: ReadonlyMap<string, HostRefusal>;

  addresses: Addresses;
  /** By namespace. Filled only when some pool has a namespaceSelector. */
  namespaceLabels?: Map<string, Record<string, string>>;
  /** Whether this process forwards and writes status for this pool, or for Services that have no pool. */
  manages(pool: Pool | undefined): boolean;
}
