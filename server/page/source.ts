import { assignedName } from '../../features/host-names/annotations.js';
import { PAGE_SERVICE } from '../../features/page/index.js';
import { nodesWithReadyPods } from '../../shared/addresses/shown-addresses.js';
import type { ClusterState } from '../../shared/allocator/cluster-state.js';
import { hasReadyEndpoint, serviceOfSlice } from '../../shared/kube/endpoint-slices.js';
import type { EndpointSlice } from '../../shared/kube/objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import { Store } from '../../shared/kube/store.js';
import type { Parts } from '../../shared/portlease.js';
import { messageOf } from '../../shared/util/errors.js';
import { repeat } from '../../shared/util/sleep.js';
import type { Watches } from '../watches.js';
import type { Listing } from './listing.js';
import { entriesOf } from './listing.js';

/** How often the config, the nodes and the routes are taken from their own caches. */
const STATE_MS = 2000;

export type SourceParts = Parts<'api' | 'namespace' | 'log' | 'services' | 'state' | 'ledger'>;

/** What is kept of a slice that has a ready endpoint. */
interface ReadySlice {
  service: ServiceKey;
  nodes: string[];
}

/** Keeps all that the page shows in memory. When the API server is lost, it keeps what it saw last. */
export class PageSource {
  private readonly readySlices: Store<EndpointSlice, ReadySlice>;
  private state?: ClusterState;

  constructor(
    private readonly parts: SourceParts,
    private readonly watches: Watches,
  ) {
    this.readySlices = new Store(parts.api, { path: pathOf('EndpointSlice'), keep: ifReady });
  }

  async run(signal: AbortSignal): Promise<void> {
    const { parts, watches } = this;
    const readState = async (): Promise<void> => {
      this.state = await parts.state.get({ namespace: parts.namespace, readOnly: true, evenIfBroken: true });
    };
    watches.followServices();
    await Promise.all([
      watches.follow(this.readySlices.watch('endpoints changed'), signal),
      // The watches report an API server that is lost.
      repeat(STATE_MS, signal, readState, (error) =>
        parts.log.debug({ error: messageOf(error) }, 'the page is behind'),
      ),
    ]);
  }

  get ownName(): string | undefined {
    const service = this.parts.services.cache.get(`${this.parts.namespace}/${PAGE_SERVICE}`);
    return service && assignedName(service);
  }

  listing(): Listing {
    const { api, services, ledger } = this.parts;
    const { state, readySlices } = this;
    // With no endpoints known yet, every Service would seem to be down.
    if (!state || readySlices.listedAt < 0) return { isCurrent: false, services: [] };
    const podNodes = new Map<ServiceKey, Set<string>>();
    for (const { service, nodes } of readySlices.listCached())
      podNodes.set(service, new Set([...(podNodes.get(service) ?? []), ...nodes]));
    return {
      isCurrent: services.cache.isLive && readySlices.isLive,
      services: entriesOf({ services: services.cache, podNodes, state, leases: ledger.cached, now: api.serverTime() }),
    };
  }
}

function ifReady(slice: EndpointSlice): ReadySlice | undefined {
  if (!hasReadyEndpoint(slice)) return undefined;
  return { service: serviceOfSlice(slice), nodes: [...nodesWithReadyPods([slice])] };
}
