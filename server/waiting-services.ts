import type { ServiceKey } from '../shared/kube/service.js';
import { splitKey } from '../shared/kube/service.js';

/** The Services that wait for a port, so that a change of one port costs only those that it can help. */
export class WaitingServices {
  private readonly portsOf = new Map<ServiceKey, string[]>();
  private readonly byPort = new Map<string, Set<ServiceKey>>();
  private due = new Set<ServiceKey>();

  has(key: ServiceKey): boolean {
    return this.portsOf.has(key);
  }

  /** Returns whether it waits for a port that it did not wait for before. */
  set(key: ServiceKey, ports: string[]): boolean {
    const before = new Set(this.portsOf.get(key));
    const now = new Set(ports);
    for (const port of before) {
      const keys = this.byPort.get(port);
      if (!now.has(port) && keys?.delete(key) && keys.size === 0) this.byPort.delete(port);
    }
    for (const port of now) this.byPort.set(port, (this.byPort.get(port) ?? new Set<ServiceKey>()).add(key));
    if (ports.length > 0) this.portsOf.set(key, ports);
    else this.portsOf.delete(key);
    return ports.some((port) => !before.has(port));
  }

  /** Notes that these ports have changed. Returns whether any Service is due for another try. */
  wake(ports: string[]): boolean {
    for (const port of ports) for (const key of this.byPort.get(port) ?? []) this.due.add(key);
    return this.due.size > 0;
  }

  /** Those that are due, with the namespaces taking turns. */
  takeDue(): ServiceKey[] {
    const counts = new Map<string, number>();
    const numbered = [...this.due].map((key) => {
      const { namespace } = splitKey(key);
      counts.set(namespace, (counts.get(namespace) ?? 0) + 1);
      return { key, turn: counts.get(namespace) ?? 0 };
    });
    this.due = new Set();
    return numbered.sort((a, b) => a.turn - b.turn).map(({ key }) => key);
  }

  clear(): void {
    for (const collection of [this.portsOf, this.byPort, this.due]) collection.clear();
  }
}
