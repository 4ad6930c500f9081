import { mappingsIn } from '../../features/sharing/node-record.js';
import type { ClusterState } from '../../shared/allocator/cluster-state.js';
import { ConfigError } from '../../shared/config/parse.js';
import type { Service } from '../../shared/kube/objects.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import { keyOf, splitKey } from '../../shared/kube/service.js';
import type { Lease, LeaseView } from '../../shared/model/lease.js';
import { isExtraHolder, isLeased, serviceOfHolder } from '../../shared/model/lease.js';
import { poolNamed } from '../../shared/model/pool.js';
import type { Grant } from '../../shared/model/ports.js';
import { portName } from '../../shared/model/ports.js';
import { hasPublishingAnnotation, outputKinds } from '../../shared/outputs/publishing.js';
import type { Parts } from '../../shared/portlease.js';
import { addTo } from '../../shared/util/lists.js';
import type { Announced } from './announced.js';
import { announcedFor } from './announced.js';
import { readAnswering } from './answering.js';
import { readBackends } from './backends.js';
import { listForViews, otherServerOf, ownNumbersOf, SERVICE_LB } from './served-by.js';
import type { PortView, ServiceView } from './service-view.js';
import { portViewer } from './service-view.js';

export interface LedgerViews {
  views: ServiceView[];
  leases: LeaseView;
  /** Missing while the config is broken. */
  state?: ClusterState;
}

/**
 * A view of each holder of a lease and of each Service of another load balancer, by name.
 * With `all`, the ports that are only remembered count too, and the inside ports of shares.
 */
export async function viewsFromLedger(
  cluster: Parts<'api' | 'ledger' | 'state' | 'records' | 'outputs'>,
  { namespace, all }: { namespace?: string; all?: boolean },
  warn: (text: string) => void,
): Promise<LedgerViews> {
  const [leases, services, backendsOf, state] = await Promise.all([
    cluster.ledger.read(),
    listForViews(cluster.api),
    readBackends(cluster.api, namespace),
    // The ledger is worth seeing even while the config is broken.
    cluster.state.get({ readOnly: true }).catch((error: unknown) => {
      if (!(error instanceof ConfigError)) throw error;
      warn(error.message);
      return undefined;
    }),
  ]);
  for (const { fault } of leases.blocks) if (fault) warn(fault.message);
  const byKey = new Map(services.map((service) => [keyOf(service), service]));
  const now = cluster.api.serverTime();
  const answeringOn = state && (await readAnswering(cluster.api, state, services));
  const announced = await announcements(cluster, services.filter(hasPublishingAnnotation));
  const isListed = (key: ServiceKey): boolean => namespace === undefined || splitKey(key).namespace === namespace;
  const listed = leases
    .all()
    .filter((lease) => isLeased(lease, now) || (all && lease.state === 'remembered'))
    .filter(({ holder }) => isListed(serviceOfHolder(holder)) && (all || !isExtraHolder(holder)));
  const held = byHolder(listed);
  const otherServers = new Map([...byKey].map(([key, service]) => [key, otherServerOf(service)]));
  const ofOthers = [...byKey.keys()].filter((key) => otherServers.get(key) && isListed(key));
  const keys = [...new Set([...held.keys(), ...ofOthers])].sort((a, b) => a.localeCompare(b));
  const views = keys.map((key): ServiceView => {
    const [service, own = []] = [byKey.get(key), held.get(key)];
    const viewOf = service && portViewer(service, answeringOn);
    // Only ServiceLB's Services are in the ledger before they have a status.
    const servedBy = service && (otherServers.get(key) ?? (own.some(isForeign) ? SERVICE_LB : undefined));
    const unleased = service && servedBy && viewOf ? withNoLease(service, own).map(viewOf) : [];
    return {
      service: key,
      servedBy,
      ports: [
        ...own.map((lease) => leasedPort(lease, viewOf, state)),
        ...unleased.map((port): PortView => ({ ...port, state: 'foreign' })),
      ],
      noReadyPod: service && backendsOf?.(service).fault,
      announced: announced.get(key),
      findings: [],
    };
  });
  return { views, leases, state };
}

function isForeign({ state }: Lease): boolean {
  return state === 'foreign';
}

/** The ledger has another load balancer's ports only if they are on a pool's address. */
function withNoLease(service: Service, leases: Lease[]): Grant[] {
  const noted = new Set(leases.filter(isForeign).map(portName));
  return ownNumbersOf(service).filter((port) => !noted.has(portName(port)));
}

function byHolder(leases: Lease[]): Map<ServiceKey, Lease[]> {
  const sorted = leases.toSorted(
    (a, b) => a.holder.localeCompare(b.holder) || a.servicePort - b.servicePort || a.protocol.localeCompare(b.protocol),
  );
  const grouped = new Map<ServiceKey, Lease[]>();
  for (const lease of sorted) addTo(grouped, lease.holder, lease);
  return grouped;
}

/** `viewOf` is missing if the holder is gone. A port that is not open has the addresses that its pool would forward. */
function leasedPort(
  { holder, servicePort: port, protocol, port: outside, pool, state }: Lease,
  viewOf: ((grant: Grant) => PortView) | undefined,
  cluster: ClusterState | undefined,
): PortView {
  const closed = { port, protocol, outsidePort: outside, shown: false, addresses: [], pool, state };
  if (state === 'bound' || state === 'foreign') return { ...closed, ...viewOf?.({ port, protocol, outside }) };
  const configured = cluster && poolNamed(cluster.config, pool);
  return configured ? { ...closed, addresses: cluster.addresses.forwardedFor(configured, holder) } : closed;
}

async function announcements(
  cluster: Parts<'api' | 'records' | 'outputs'>,
  services: Service[],
): Promise<Map<ServiceKey, Announced>> {
  if (services.length === 0) return new Map();
  const [stored, mappings] = await Promise.all([
    cluster.outputs.list(
      new Set(services.map(keyOf)),
      outputKinds().filter(({ routesName }) => !routesName),
    ),
    cluster.records.freshNodeReports().then(mappingsIn),
  ]);
  const announced = new Map<ServiceKey, Announced>();
  for (const key of services.map(keyOf))
    announced.set(key, announcedFor(key, await stored.outputsOf(key), mappings, cluster.api.serverTime()));
  return announced;
}
