import type { ClusterState } from '../allocator/cluster-state.js';
import { byAdoptionOrder } from '../allocator/ownership.js';
import { nodesWithReadyPods } from '../allocator/shown-addresses.js';
import { mayBeLocal } from '../announce/wishes.js';
import type { Cluster } from '../cluster.js';
import type { Orphan } from '../dataplanes/data-plane.js';
import { ignoring } from '../kube/api-error.js';
import { listSlices } from '../kube/endpoint-slices.js';
import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { isCompanion, keyOf } from '../kube/service.js';
import type { Snapshot } from '../ledger/snapshot.js';
import type { Observed } from './observe.js';

/** Every Service and its helpers, from a few lists. */
export interface Survey {
  state: ClusterState;
  leases: Snapshot;
  /** All LoadBalancer Services but companions, in the order of adoption. */
  services: Service[];
  /** Those, after the deleted Services that have left something behind: others may be waiting for their ports. */
  keys: ServiceKey[];
  /** What `observe` would read. */
  observed(key: ServiceKey): Promise<Observed>;
  orphans: Orphan[];
  /** The Services that have a ConfigMap, a DNSEndpoint or a request to the router. */
  announcers: ServiceKey[];
}

/** `listed` are all LoadBalancer Services. It writes nothing. */
export async function survey(cluster: Cluster, listed: Service[]): Promise<Survey> {
  const state = await cluster.state({ readOnly: true, evenIfBroken: true });
  const inventories = await Promise.all(
    cluster.dataPlanes.map(async (plane) => [plane.name, await plane.list(listed)] as const),
  );
  const local = new Set(listed.filter((service) => mayBeLocal(service) && !isCompanion(service)).map(keyOf));
  const slices = await listSlices(cluster.api, local).catch(ignoring(403));
  const stored = await cluster.outputs.list();
  const leases = await cluster.ledger.read();

  const services = listed.filter((service) => !isCompanion(service)).sort(byAdoptionOrder);
  const live = new Map(services.map((service) => [keyOf(service), service]));
  const mentioned = [
    ...leases
      .all()
      .flatMap((lease) => (lease.state === 'reserved' || lease.state === 'remembered' ? [] : lease.holder)),
    ...inventories.flatMap(([, inventory]) => inventory.keys),
    ...stored.keys,
    ...state.usedPorts.waiters.all.map(({ holder }) => holder),
    ...state.usedPorts.names.all.flatMap(({ holder, heldUntil }) => (heldUntil ? [] : holder)),
  ];
  const keys = [...new Set(mentioned.filter((key) => !live.has(key))), ...live.keys()];
  const observed = async (key: ServiceKey): Promise<Observed> => {
    const forwarders = new Map(inventories.map(([name, inventory]) => [name, inventory.forwarder(key)]));
    const own = slices?.get(key);
    const service = live.get(key);
    const outputs = await stored.outputsOf(key, service);
    return { key, service, state, forwarders, outputs, podNodes: own && nodesWithReadyPods(own) };
  };
  const orphans = inventories.flatMap(([, inventory]) => inventory.orphans(keys));
  return { state, leases, services, keys, observed, orphans, announcers: stored.keys };
}
