import { nodesWithReadyPods, openAddresses, shownAddresses } from '../../shared/addresses/shown-addresses.js';
import { isForwardedAsLocal } from '../../shared/allocator/announcement-rules.js';
import type { ClusterState } from '../../shared/allocator/cluster-state.js';
import { mayBeLocal } from '../../shared/annotations/announcements.js';
import { assignedName } from '../../shared/annotations/host.js';
import { ASSIGNED_POOL } from '../../shared/annotations/names.js';
import type { Api } from '../../shared/kube/api.js';
import { listSlices } from '../../shared/kube/endpoint-slices.js';
import type { Service } from '../../shared/kube/objects.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import { annotationOf, keyOf, statusAddresses } from '../../shared/kube/service.js';
import { isMapped } from '../../shared/model/mapping.js';
import { poolNamed } from '../../shared/model/pool.js';
import type { Port } from '../../shared/model/ports.js';
import { portName } from '../../shared/model/ports.js';
import { isPublicIPv4 } from '../../shared/util/ip.js';

/** Tells every address on which an outside port of a Service answers, given those that its status shows for it. */
export type Answering = (service: Service, outside: Port, shown: string[]) => string[];

/** A status that shows a host name or the router's address hides the pool's own, and a partly mapped one the router's. */
export async function readAnswering(api: Api, state: ClusterState, services: Service[]): Promise<Answering> {
  const now = api.serverTime();
  const mappings = state.nodeReports.mappings.filter(
    (mapping) => isMapped(mapping, now) && isPublicIPv4(mapping.wanAddress ?? ''),
  );
  const mapped = new Map(
    mappings.map((mapping) => [`${mapping.holder} ${portName(mapping)}`, mapping.wanAddress ?? '']),
  );
  const holders = new Set(mappings.map(({ holder }) => holder));
  const hiding = services.filter(
    (service) => holders.has(keyOf(service)) || statusAddresses(service).includes(assignedName(service) ?? ''),
  );
  const slices = await listSlices(api, new Set(hiding.filter(mayBeLocal).map(keyOf)));
  const usual = new Map<ServiceKey, string[]>();
  for (const service of hiding) {
    const pool = poolNamed(state.config, annotationOf(service, ASSIGNED_POOL));
    const own = slices.get(keyOf(service));
    const podNodes = own && pool && isForwardedAsLocal(service, pool) ? nodesWithReadyPods(own) : undefined;
    if (pool)
      usual.set(
        keyOf(service),
        shownAddresses(service, pool, openAddresses(service, pool, state, podNodes), state, podNodes),
      );
  }
  return (service, outside, shown) => {
    const hidden = usual.get(keyOf(service));
    if (!hidden?.length || shown.length === 0) return shown;
    const { hostname } = poolNamed(state.config, annotationOf(service, ASSIGNED_POOL))?.router ?? {};
    const wanAddress = mapped.get(`${keyOf(service)} ${portName(outside)}`);
    // A host name stands beside these as a URL.
    const others = shown.filter((address) => address !== assignedName(service));
    return [...new Set([...others, ...hidden, ...(wanAddress ? [hostname ?? wanAddress] : [])])];
  };
}
