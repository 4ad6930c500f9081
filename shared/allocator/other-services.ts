import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import type { Port } from '../model/ports.js';

/** What has been read of other Services. A decision says what more it needs, and is then made again. */
export interface OtherServices {
  /** The Services that a lease's holder may stand for: none if it is gone. */
  behind(holder: string): Service[] | 'unread';
  /** In a dry run of several manifests, the earlier ones count as stored. */
  isPlanned(holder: string): boolean;
  /** With no watch, all Services are listed only when a new port is at stake. */
  directory: Directory | 'unread';
}

/** What only a list of all Services tells. */
export interface Directory {
  /** By `portName`. */
  nodePorts: ReadonlyMap<string, ServiceKey>;
  /** The Services for which a port of a pool is shown or forwarded. */
  openFor(pool: string, port: Port): ServiceKey[];
  /** The Services for which another load balancer shows this port, on any address. */
  shownByOthers(port: Port): Service[];
}

export const NOTHING_READ: OtherServices = { behind: () => 'unread', isPlanned: () => false, directory: 'unread' };

/** For a command, which lists the node ports once. */
export function withNodePorts(nodePorts: Directory['nodePorts']): OtherServices {
  return { ...NOTHING_READ, directory: { nodePorts, openFor: () => [], shownByOthers: () => [] } };
}
