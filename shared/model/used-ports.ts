import type { ClusterNode } from './network.js';
import { addressesOfNode } from './network.js';
import type { PortUser, UsedPortsRecord } from './port-user.js';
import type { Port, Span } from './ports.js';
import { inSpans, portName } from './ports.js';

export const USUAL_NODE_PORTS: Span = { from: 30_000, to: 32_767 };

/** One port of one user. */
export interface UsedPort extends Port {
  address?: string;
  user: PortUser;
}

/** Every recorded user of a port, and each node's distribution, by port. */
export class UsedPorts {
  private readonly byPort = new Map<string, UsedPort[]>();

  constructor(
    /** The sweep's record. It is missing until the first scan. */
    readonly scan: UsedPortsRecord | undefined,
    /** The records of `portlease node`, by node name. */
    private readonly listeners: ReadonlyMap<string, Pick<UsedPortsRecord, 'users'>>,
    readonly nodes: ClusterNode[],
  ) {
    // Pods come first, since a pod's name says more than "a program" does.
    for (const user of scan?.users ?? []) this.add(user);
    for (const node of nodes) for (const user of node.distribution) this.add(user);
    // A node's record may speak only of that node's listeners.
    for (const [node, { users }] of listeners) {
      for (const { ports, goneAt } of users) this.add({ kind: 'listener', node, ports, goneAt });
    }
  }

  at(port: Port): UsedPort[] {
    return this.byPort.get(portName(port)) ?? [];
  }

  all(): UsedPort[] {
    return [...this.byPort.values()].flat();
  }

  /** Whether the API server may give out this number as a node port. */
  mayBeNodePort(port: number): boolean {
    return inSpans([this.scan?.nodePortRange ?? USUAL_NODE_PORTS], port);
  }

  /** The Ready nodes from which `portlease node` has not reported. */
  unreported(): string[] {
    return this.nodes.filter(({ name, ready }) => ready && !this.listeners.has(name)).map(({ name }) => name);
  }

  /** How much longer pending Services must wait for first reports, if they must. */
  waitMs(now: number): number | undefined {
    const left = (this.scan?.waitUntil ?? now) - now;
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
