import type { ServiceKey } from '../kube/service.js';
import { Names } from './names.js';
import type { ClusterNode } from './network.js';
import { addressesOfNode } from './network.js';
import type { PortUser, UsedPortsRecords } from './port-user.js';
import type { Port, Span } from './ports.js';
import { inSpans, portName } from './ports.js';
import { Waiters } from './waiters.js';

export const USUAL_NODE_PORTS: Span = { from: 30_000, to: 32_767 };

/** One port of one user. */
export interface UsedPort extends Port {
  address?: string;
  user: PortUser;
}

/** Every recorded user of a port, and each node's distribution, by port. */
export class UsedPorts {
  readonly waiters: Waiters;
  readonly names: Names;
  private readonly byPort = new Map<string, UsedPort[]>();

  constructor(
    readonly records: UsedPortsRecords,
    readonly nodes: ClusterNode[],
  ) {
    this.waiters = new Waiters(records.waiting);
    this.names = records.names ?? new Names();
    // Pods come first, since a pod's name says more than "a program" does.
    for (const user of records.cluster?.users ?? []) this.add(user);
    for (const node of nodes) for (const user of node.distribution) this.add(user);
    // A node's record may speak only of that node's listeners.
    for (const [node, { users }] of records.nodes) {
      for (const { ports, goneAt } of users) this.add({ kind: 'listener', node, ports, goneAt });
    }
  }

  at(port: Port): UsedPort[] {
    return this.byPort.get(portName(port)) ?? [];
  }

  all(): UsedPort[] {
    return [...this.byPort.values()].flat();
  }

  /** What the nodes say of a `.local` name. A node that has just taken it over may still hear the one before it. */
  onLan(name: string): 'answered' | 'taken' | undefined {
    const reports = [...this.records.nodes.values()].flatMap(({ localNames = [] }) =>
      localNames.filter((each) => each.name === name),
    );
    if (reports.length === 0) return undefined;
    return reports.every(({ taken }) => taken) ? 'taken' : 'answered';
  }

  /** For a dry run: as it would be once the Service has this name. */
  withName(name: string, holder: ServiceKey): UsedPorts {
    return new UsedPorts({ ...this.records, names: new Names([...this.names.all, { name, holder }]) }, this.nodes);
  }

  /** Whether the API server may give out this number as a node port. */
  mayBeNodePort(port: number): boolean {
    return inSpans([this.records.cluster?.nodePortRange ?? USUAL_NODE_PORTS], port);
  }

  /** The Ready nodes from which `portlease node` has not reported. */
  unreported(): string[] {
    return this.nodes.filter(({ name, ready }) => ready && !this.records.nodes.has(name)).map(({ name }) => name);
  }

  /** How much longer pending Services must wait for first reports, if they must. */
  waitMs(now: number): number | undefined {
    const left = (this.records.cluster?.waitUntil ?? now) - now;
    return left > 0 && this.unreported().length > 0 ? left : undefined;
  }

  private add(user: PortUser): void {
    for (const port of user.ports) {
      // The API server advertises one address of its node, and listens on all of them.
      const host =
        user.kind === 'api-server' && this.nodes.find((node) => addressesOfNode(node).includes(port.address ?? ''));
      const used = host ? { ...port, address: undefined, user: { ...user, node: host.name } } : { ...port, user };
      const listed = this.byPort.get(portName(port));
      if (listed) listed.push(used);
      else this.byPort.set(portName(port), [used]);
    }
  }
}
