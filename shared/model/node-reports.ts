import type { ServiceKey } from '../kube/service.js';
import type { Mapping } from './mapping.js';
import type { UsedPortsRecord } from './port-user.js';

/** What `portlease node` reports from each node, other than its listeners. */
export class NodeReports {
  readonly mappings: Mapping[];
  private readonly mapped: Set<ServiceKey>;
  private readonly localNames = new Map<string, 'answered' | 'taken'>();

  /** By node name. */
  constructor(readonly byNode: ReadonlyMap<string, UsedPortsRecord>) {
    const records = [...byNode.values()];
    this.mappings = records.flatMap(({ mappings = [] }) => mappings);
    this.mapped = new Set(this.mappings.flatMap(({ holder, until }) => (until > 0 ? holder : [])));
    // A node that has just taken a name over may still hear the one before it.
    for (const { name, taken } of records.flatMap(({ localNames = [] }) => localNames))
      if (!taken || !this.localNames.has(name)) this.localNames.set(name, taken ? 'taken' : 'answered');
  }

  /** Whether a router may be sending visitors to the Service, as it does for a while after the annotation is removed. */
  mayBeMapped(key: ServiceKey): boolean {
    return this.mapped.has(key);
  }

  namesOnLan(): string[] {
    return [...this.localNames.keys()];
  }

  /** What the nodes say of a `.local` name. */
  onLan(name: string): 'answered' | 'taken' | undefined {
    return this.localNames.get(name);
  }
}
