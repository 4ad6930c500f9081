import type { Addresses, Network } from './addresses.js';
import type { AllocationContext } from './claim.js';
import type { Config, Pool } from './pool.js';

/** All that a decision needs beside the Service and the ledger. It is read first, so that deciding does no I/O. */
export interface ClusterState extends Pick<AllocationContext, 'nodePorts' | 'hostRefused'> {
  config: Config;
  network: Network;
  addresses: Addresses;
  /** By namespace. Filled only when some pool has a namespaceSelector. */
  namespaceLabels?: Map<string, Record<string, string>>;
  /** Whether this process forwards and writes status for this pool, or for Services that have no pool. */
  manages(pool: Pool | undefined): boolean;
}
