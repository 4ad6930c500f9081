import type { Pool } from '../allocator/pool.js';
import type { Cluster } from '../cluster.js';
import type { Api } from '../kube/api.js';
import type { ServiceKey } from '../kube/service.js';
import type {
  Applied,
  CurrentForwarding,
  DataPlane,
  Forwarder,
  ForwardingSpec,
  ForwardingStatus,
  Inventory,
} from './data-plane.js';
import type { DataPlaneName } from './registry.js';

/** A data plane that has no helpers: all that it forwards is known to the agent that runs it. */
export abstract class InProcessDataPlane implements DataPlane {
  abstract readonly name: DataPlaneName;
  protected abstract keys(): ServiceKey[];
  protected abstract forwards(key: ServiceKey): boolean;
  protected abstract current(key: ServiceKey): CurrentForwarding;
  protected abstract inspect(spec: ForwardingSpec): ForwardingStatus | undefined;
  protected abstract apply(spec: ForwardingSpec): Promise<Applied>;
  protected abstract withdraw(key: ServiceKey): Promise<void>;

  async read(key: ServiceKey): Promise<Forwarder> {
    return this.forwarder(key);
  }

  async list(): Promise<Inventory> {
    return { keys: this.keys(), forwarder: (key) => this.forwarder(key), orphans: () => [] };
  }

  private forwarder(key: ServiceKey): Forwarder {
    const forwards = (): boolean => this.forwards(key);
    return {
      inProcess: true,
      // Live, because no conditional write would notice a listener that was opened after the read.
      get exists() {
        return forwards();
      },
      current: () => (forwards() ? this.current(key) : undefined),
      inspect: (spec) => this.inspect(spec),
      apply: (spec) => this.apply(spec),
      withdraw: () => this.withdraw(key),
    };
  }
}

/** What `portlease agent` gives a data plane to start with. */
export interface AgentContext {
  api: Api;
  namespace: string;
  pool: Pool;
  /** The agent's `--socket`. */
  socket?: string;
  /** Retries `attempt` until it gets an answer. On a booting host the agent may start before what it talks to. */
  waitFor<T>(what: string, attempt: () => Promise<T>): Promise<T | undefined>;
}

export interface AgentDataPlane {
  plane: DataPlane;
  /** Called when this agent becomes the pool's active one, and when another does. */
  activate?(): Promise<void>;
  standBy?(): Promise<void>;
  /** Called once a second while this agent is active. */
  poll?(
    cluster: Cluster,
    controller: { pending: Map<ServiceKey, unknown>; enqueue(key: ServiceKey): void },
  ): Promise<void>;
}
