import type { ClusterNode } from '../allocator/addresses.js';
import type { Pool } from '../allocator/pool.js';
import type { Grant } from '../allocator/ports.js';
import type { KubeObject } from '../kube/api.js';
import type { Metadata, Service } from '../kube/service.js';
import { HELPER_FOR, HELPER_LABEL, HELPER_POOL, helperName } from './helpers.js';

export interface LeasedGrant extends Grant {
  /** Its lease's `since`. Of two that claim one port, the later is the holder. */
  since: number;
}

/** All that is to be forwarded for one Service. */
export interface ForwardingSpec {
  holder: string;
  service: Service;
  pool: Pool;
  grants: LeasedGrant[];
  addresses: string[];
  nodes: ClusterNode[];
  /** Annotations that change with the Service's leases. See `helperMetadata`. */
  fence: Record<string, string>;
}

export interface ForwardingStatus {
  /** Where traffic is now carried. */
  addresses: string[];
  /** Why some or all addresses are missing. */
  problem?: string;
  /** It is on its way, and nothing is wrong. */
  starting?: boolean;
  /** Ports that the host would not give, by `portName`, with the reason. */
  denied?: Map<string, string>;
}

export interface DaemonSet extends KubeObject {
  spec: {
    selector: object;
    updateStrategy: object;
    template: { metadata: Partial<Metadata>; spec: { nodeSelector?: Record<string, string> } };
  };
}

export interface Pod extends KubeObject {
  spec: { nodeName?: string };
  status?: { reason?: string; conditions?: { type: string; status: string }[] };
}

/** A Service's helper objects, as read before its leases were. */
export interface Helpers {
  companion?: Service;
  daemonSet?: DaemonSet;
  pods: Pod[];
}

/** A helper that was just made, and forwards nothing yet. */
export interface NewHelper {
  made: Partial<Helpers>;
}

export function isNewHelper(result: ForwardingStatus | NewHelper | 'again'): result is NewHelper {
  return result !== 'again' && 'made' in result;
}

/**
 * A call can stall anywhere, so a data plane writes a helper only on the condition that it is still as in `helpers`,
 * and creates one only in a form that forwards nothing. A release always writes the helper before it frees a port,
 * so a stalled call's write fails and can't forward a port that has changed hands.
 */
export interface DataPlane {
  /** What is forwarded, if there is nothing to change. No I/O. */
  inspect(exposure: ForwardingSpec, helpers: Helpers): ForwardingStatus | undefined;
  /** Forwards these ports and no others for the Service. `again` asks for a fresh look at helpers and leases. */
  expose(exposure: ForwardingSpec, helpers: Helpers): Promise<ForwardingStatus | NewHelper | 'again'>;
  /** Whether there is anything to withdraw. No I/O. */
  carries(holder: string, helpers: Helpers): boolean;
  withdraw(holder: string, helpers: Helpers): Promise<void>;
  /** For a data plane in this process: whom it forwards for. */
  holders?(): string[];
}

/** The fence makes every change of a lease a change of the helper, even one that leaves its ports as they are. */
export function helperMetadata({
  holder,
  pool,
  fence,
}: ForwardingSpec): Required<Pick<Metadata, 'labels' | 'annotations'>> {
  return {
    labels: { [HELPER_LABEL]: helperName(holder), 'app.kubernetes.io/managed-by': 'portlease' },
    annotations: { [HELPER_FOR]: holder, [HELPER_POOL]: pool.name, ...fence },
  };
}
