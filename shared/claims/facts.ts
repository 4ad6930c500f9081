import type { Circumstances } from '../leasing/claim.js';
import type { Config } from '../leasing/pool.js';
import type { Addresses, Network } from './addresses.js';

/** What is read before a decision, so that the decision itself does no I/O. */
export interface Facts extends Pick<Circumstances, 'nodePorts' | 'denied'> {
  config: Config;
  network: Network;
  addresses: Addresses;
  /** By namespace. Filled only when some pool has a namespaceSelector. */
  namespaceLabels?: Map<string, Record<string, string>>;
}
