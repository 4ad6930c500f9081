import type { Addresses, Network } from './addresses.js';
import type { AllocationContext } from './claim.js';
import type { Config } from './pool.js';

/** What is read before a decision, so that the decision itself does no I/O. */
export interface ClusterState extends Pick<AllocationContext, 'nodePorts' | 'denied'> {
  config: Config;
  network: Network;
  addresses: Addresses;
  /** By namespace. Filled only when some pool has a namespaceSelector. */
  namespaceLabels?: Map<string, Record<string, string>>;
}
