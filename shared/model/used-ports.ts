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
  private readonly localNames = new Map<string, 'answered' | 'taken'>();
  private readonly byPort = new Map<string, UsedPort[]>();

  constructor(
    readonly records: UsedPortsRecords,
    readonly nodes: ClusterNode[],
  ) {
    this.waiters = new Waiters(records.waiting);
    // A node that has just taken a name over may still hear the one before it.
    for (const { name, taken } of [...records.nodes.values()].flatMap(({ localNames = [] }) => localNames))
      if (!taken || !this.localNames.has(name)) this.localNames.set(name, taken ? 'taken' : 'answered');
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

  /** What the nodes say of a `.local` name. */
  onLan(name: string): 'answered' | 'taken' | undefined {
    return this.localNames.get(name);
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
