import type { ServiceKey } from '../kube/service.js';
import type { DataPlaneName } from '../model/capabilities.js';
import type {
  Applied,
  CurrentForwarding,
  DataPlane,
  Forwarder,
  ForwardingSpec,
  ForwardingStatus,
  Inventory,
} from './data-plane.js';

/** A data plane that has no helpers: all that it forwards is known to the agent that runs it. */
export abstract class InProcessDataPlane implements DataPlane {
  abstract readonly name: DataPlaneName;
  readonly inProcess = true;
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
