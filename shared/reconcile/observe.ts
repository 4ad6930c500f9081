import type { ClusterState } from '../allocator/cluster-state.js';
import type { Cluster } from '../cluster.js';
import type { DataPlane, Forwarder } from '../dataplanes/data-plane.js';
import { InProcessDataPlane } from '../dataplanes/in-process.js';
import type { DataPlaneName } from '../dataplanes/registry.js';
import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { ingressOf, splitKey } from '../kube/service.js';

/** One Service and its forwarding, as read before its leases are. */
export interface Observed {
  key: ServiceKey;
  /** Missing if it was deleted. */
  service?: Service;
  state: ClusterState;
  forwarders: Map<DataPlaneName, Forwarder>;
}

/** Unless `everyDataPlane` is set, the helpers of data planes that no pool uses are read only if there may be one. */
export async function observe(
  cluster: Cluster,
  key: ServiceKey,
  { everyDataPlane, readOnly }: { everyDataPlane?: boolean; readOnly?: boolean },
): Promise<Observed> {
  const forwarders = new Map<DataPlaneName, Forwarder>();
  const read = (planes: DataPlane[]): Promise<unknown> =>
    Promise.all(planes.map(async (plane) => forwarders.set(plane.name, await plane.read(key))));
  const readConfigured = async (): Promise<ClusterState> => {
    const state = await cluster.state({ namespace: splitKey(key).namespace, readOnly });
    const isUsed = (plane: DataPlane): boolean => state.config.pools.some((pool) => pool.dataPlane === plane.name);
    await read(
      cluster.dataPlanes.filter((plane) => everyDataPlane || isUsed(plane) || plane instanceof InProcessDataPlane),
    );
    return state;
  };
  const [service, state] = await Promise.all([cluster.service(key), readConfigured()]);

  // An address in the status that none of these forwards may be from before its pool changed data plane.
  if (service && ingressOf(service).length > 0 && ![...forwarders.values()].some(({ exists }) => exists)) {
    await read(cluster.dataPlanes.filter((plane) => !forwarders.has(plane.name)));
  }
  return { key, service, state, forwarders };
}
