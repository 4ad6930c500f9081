import type { ConfigError } from '../config/parse.js';
import type { ServiceKey } from '../kube/service.js';
import type { UsedPorts } from '../used-ports/used-ports.js';
import type { Addresses, Network } from './addresses.js';
import type { Config, Pool } from './pool.js';
import type { Port } from './ports.js';
import type { HostRefusal } from './refusal.js';
import type { ReadServices } from './siblings.js';

/** All that a decision needs beside the Service and the ledger. It is read first, so that deciding does no I/O. */
export interface ClusterState {
  /** portlease's own namespace. */
  namespace: string;
  config: Config;
  /** Why the config can't be used. `config` then has no pools. */
  configError?: ConfigError;
  network: Network;
  usedPorts: UsedPorts;
  /** Other Services, read only when a decision asks for them. */
  services?: ReadServices;
  /** Each node port in use, by `portName`. Without a watch it is read only when a new port is at stake. */
  nodePorts?: ReadonlyMap<string, ServiceKey>;
  /** The Services for which a port of a pool is shown or forwarded. It is read along with `nodePorts`. */
  openFor?(pool: string, port: Port): ServiceKey[];
  /** Ports that the agent's host would not let it listen on, by `portName`. */
  hostRefused?: Map<string, HostRefusal>;
  /** Those that it refused in the last minutes. A Service does not leave a port that works to try one of these again. */
  recentlyRefused?: ReadonlyMap<string, HostRefusal>;
  /** Whether another replica is busy with this part of the range, so that a moved port had better go elsewhere. */
  isCrowded?(pool: string, port: number): boolean;
  addresses: Addresses;
  /** By namespace. Filled only when some pool has a namespaceSelector. */
  namespaceLabels?: Map<string, Record<string, string>>;
  /** Whether this process forwards and writes status for this pool, or for Services that have no pool. */
  manages(pool: Pool | undefined): boolean;
}
