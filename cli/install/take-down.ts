import { FLUSH_SLICES } from '../../features/data-planes/kube-proxy/conntrack.js';
import { RECORD_LABEL } from '../../features/data-planes/rootlesskit/binding-record.js';
import { ASSIGNED_URLS } from '../../features/host-names/annotations.js';
import { ROUTE_NAMES_RECORD } from '../../features/host-names/mdns/requests.js';
import { givenBackToServiceLb, isKeptFromServiceLb } from '../../features/other-lbs/priority-class.js';
import type { Mapping } from '../../features/sharing/mapping.js';
import { mayExist } from '../../features/sharing/mapping.js';
import { mappingsIn } from '../../features/sharing/node-record.js';
import { CONFIG_WEBHOOK_PATH, TLS_SECRET, WEBHOOK_PATH } from '../../server/webhook.js';
import { GENERATED_SECRET, GIVEN_SECRET } from '../../server/webhook-secret.js';
import { otherStatusWriter } from '../../shared/allocator/ownership.js';
import {
  ASSIGNED_POOL,
  ASSIGNED_PORTS,
  ASSIGNED_RANGES,
  LEDGER_LABEL,
  RELEASED_DIGEST,
} from '../../shared/annotations/names.js';
import { DEFAULTS_RECORD } from '../../shared/config/recorded-defaults.js';
import type { Api } from '../../shared/kube/api.js';
import { isConflict } from '../../shared/kube/api-error.js';
import { LEADER_LEASE } from '../../shared/kube/election.js';
import type { Service } from '../../shared/kube/objects.js';
import type { Kind } from '../../shared/kube/paths.js';
import { pathOf, servicePath, statusPath } from '../../shared/kube/paths.js';
import { annotationOf, ingressOf, keyOf } from '../../shared/kube/service.js';
import { DAMAGED_LABEL } from '../../shared/ledger/store.js';
import { isCompanion } from '../../shared/model/classes.js';
import { conditionsWith, ownConditionsOf } from '../../shared/model/conditions.js';
import type { LeaseView } from '../../shared/model/lease.js';
import { describePorts } from '../../shared/model/port-runs.js';
import { outputKinds } from '../../shared/outputs/publishing.js';
import { serviceOfOutput } from '../../shared/outputs/store.js';
import type { Parts } from '../../shared/portlease.js';
import { NODE_DAEMONSET, USED_PORTS_LABEL } from '../../shared/records/used-ports.js';
import { InputError } from '../../shared/util/errors.js';
import { poll } from '../../shared/util/sleep.js';
import { BUNDLE_LABEL, LABELS } from '../installation/bundle.js';
import { leaveKeepAlivePolicy, removeKeepAlivePolicy } from './keep-alive-policy.js';

const OURS = Object.entries(LABELS)
  .map((label) => label.join('='))
  .join();

/** Stops portlease, closes every port, and deletes what portlease itself has made. */
export async function takeDown(
  cluster: Parts<'api' | 'namespace' | 'ledger' | 'outputs' | 'records' | 'dataPlanes'>,
  keepPorts: boolean,
): Promise<void> {
  const { api, namespace } = cluster;
  const leases = await cluster.ledger.read();
  await (keepPorts ? leaveKeepAlivePolicy(api) : removeKeepAlivePolicy(api));
  // The replicas go first, or they would put back what is removed.
  for (const path of [WEBHOOK_PATH, CONFIG_WEBHOOK_PATH]) await api.delete(path);
  await stopPods(api, namespace, `${OURS},app.kubernetes.io/component!=node`, `metadata.name!=${NODE_DAEMONSET}`);
  // Then the mappings, while `portlease node` still runs and the ports still lead to their own Services.
  await removeOutputs(cluster);
  await api.delete(pathOf('ConfigMap', namespace, ROUTE_NAMES_RECORD));
  await awaitUnmapped(cluster);
  await stopPods(api, namespace, OURS, `metadata.name=${NODE_DAEMONSET}`);

  if (!(await poll(30, () => clearServices(cluster, leases, keepPorts), 200))) {
    throw new InputError(
      "something keeps putting portlease's objects back: stop any portlease agent or function, then run this again",
    );
  }

  await deleteAll(api, 'Event', undefined, { fieldSelector: 'source=portlease' });
  for (const labelSelector of [
    USED_PORTS_LABEL,
    BUNDLE_LABEL,
    ...(keepPorts ? [] : [LEDGER_LABEL, DAMAGED_LABEL, RECORD_LABEL]),
  ])
    await deleteAll(api, 'ConfigMap', namespace, { labelSelector });
  if (!keepPorts) await api.delete(pathOf('ConfigMap', namespace, DEFAULTS_RECORD));
  await deleteAll(api, 'EndpointSlice', namespace, FLUSH_SLICES);
  await deleteAll(api, 'Lease', namespace, { labelSelector: OURS });
  await api.delete(pathOf('Lease', namespace, LEADER_LEASE));
  for (const name of [TLS_SECRET, GIVEN_SECRET, GENERATED_SECRET]) await api.delete(pathOf('Secret', namespace, name));
}

async function stopPods(api: Api, namespace: string, labelSelector: string, workloads: string): Promise<void> {
  for (const kind of ['Deployment', 'DaemonSet'] as const)
    await deleteAll(api, kind, namespace, { labelSelector: OURS, fieldSelector: workloads });
  const areGone = async (): Promise<boolean> =>
    (await api.list(pathOf('Pod', namespace), { query: { labelSelector } })).length === 0;
  if (!(await poll(90, areGone, 500)))
    throw new InputError(`portlease's pods did not stop: see kubectl -n ${namespace} get pods, then run this again`);
}

async function removeOutputs({ outputs }: Parts<'outputs'>): Promise<void> {
  for (const kind of outputKinds()) {
    for (const output of (await outputs.listOwn(kind)).items)
      if (serviceOfOutput(output)) await outputs.remove(kind, output);
  }
}

/** Long enough for the mappings of a node that is down to expire. */
const UNMAP_SECONDS = 180;

async function awaitUnmapped(cluster: Parts<'api' | 'records'>): Promise<void> {
  const live = async (): Promise<Mapping[]> =>
    mappingsIn(await cluster.records.freshNodeReports()).filter((mapping) =>
      mayExist(mapping, cluster.api.serverTime()),
    );
  if ((await live()).length === 0) return;
  console.log("Waiting for the router's mappings to be deleted or to expire...");
  if (await poll(UNMAP_SECONDS, async () => (await live()).length === 0, 500)) return;
  throw new InputError(
    `the router may still forward ${describePorts(await live())}: start portlease node, then run this again`,
  );
}

export function showsOurStatus(service: Service, leases: LeaseView): boolean {
  return !isCompanion(service) && ingressOf(service).length > 0 && !otherStatusWriter(service, leases);
}

/** Removes helpers, statuses and annotations. Returns whether there were none left to remove. */
async function clearServices(
  { api, dataPlanes }: Parts<'api' | 'dataPlanes'>,
  leases: LeaseView,
  keepAnnotations: boolean,
): Promise<boolean> {
  const all = await api.list(pathOf('Service'));
  // A companion that a finalizer keeps has no status by now, and is left to that finalizer's owner.
  const live = all.filter((service) => !service.metadata.deletionTimestamp || ingressOf(service).length > 0);
  const inventories = await Promise.all(dataPlanes.map((plane) => plane.list(live)));
  const removals = inventories.flatMap((inventory) => inventory.orphans([])).map(({ remove }) => remove);
  const isMarked = (service: Service): boolean =>
    showsOurStatus(service, leases) ||
    isKeptFromServiceLb(service) ||
    ownConditionsOf(service).length > 0 ||
    (!keepAnnotations && [ASSIGNED_PORTS, ASSIGNED_URLS].some((key) => annotationOf(service, key) !== undefined));
  for (const service of all.filter(isMarked)) {
    const assignment = keepAnnotations
      ? {}
      : Object.fromEntries([ASSIGNED_PORTS, ASSIGNED_RANGES, ASSIGNED_URLS, ASSIGNED_POOL].map((key) => [key, null]));
    const metadata = {
      annotations: { ...assignment, ...givenBackToServiceLb(service), [RELEASED_DIGEST]: null },
    };
    const status = {
      ...(showsOurStatus(service, leases) && { loadBalancer: { ingress: null } }),
      ...conditionsWith(service, [], api.serverTime()),
    };
    removals.push(
      async () => void (await api.patch(statusPath(servicePath(keyOf(service))), service, { metadata, status })),
    );
  }
  for (const remove of removals) {
    await remove().catch((error: unknown) => {
      if (!isConflict(error)) throw error;
    });
  }
  return removals.length === 0;
}

async function deleteAll(
  api: Api,
  kind: Kind,
  namespace: string | undefined,
  query: Record<string, string>,
): Promise<void> {
  for (const { metadata } of await api.listMetadata(pathOf(kind, namespace), { query })) {
    await api.delete(pathOf(kind, metadata.namespace, metadata.name));
  }
}
