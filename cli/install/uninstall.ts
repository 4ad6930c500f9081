import { createInterface } from 'node:readline';
import { TLS_SECRET } from '../../server/own-certificate.js';
import { poll } from '../../server/waiting.js';
import { CONFIG_WEBHOOK_PATH, WEBHOOK_PATH } from '../../server/webhook.js';
import { ASSIGNED_POOL, ASSIGNED_PORTS } from '../../shared/allocator/annotations.js';
import type { LeaseView } from '../../shared/allocator/lease.js';
import { otherStatusWriter } from '../../shared/allocator/ownership.js';
import { portName } from '../../shared/allocator/ports.js';
import { statusPorts } from '../../shared/allocator/service-status.js';
import type { Mapping } from '../../shared/announce/mapping.js';
import { mayExist } from '../../shared/announce/mapping.js';
import { OUTPUT_NAMES, serviceOfOutput } from '../../shared/announce/outputs.js';
import type { Cluster } from '../../shared/cluster.js';
import { CONFIG_KEY, CONFIG_NAME } from '../../shared/config/source.js';
import { RELEASED_DIGEST } from '../../shared/dataplanes/helpers.js';
import { FLUSH_SLICES } from '../../shared/dataplanes/kube-proxy/conntrack.js';
import { RECORD_LABEL } from '../../shared/dataplanes/rootlesskit/record.js';
import { escapeInvisible, InputError } from '../../shared/errors.js';
import type { Api } from '../../shared/kube/api.js';
import { isConflict } from '../../shared/kube/api-error.js';
import { LEADER_LEASE } from '../../shared/kube/election.js';
import { listLoadBalancers } from '../../shared/kube/list-services.js';
import type { ConfigMap, Service } from '../../shared/kube/objects.js';
import { type Kind, pathOf, servicePath, statusPath } from '../../shared/kube/paths.js';
import { annotationOf, ingressOf, isCompanion, keyOf, statusAddresses } from '../../shared/kube/service.js';
import { LEDGER_LABEL } from '../../shared/ledger/format.js';
import { DAMAGED_LABEL } from '../../shared/ledger/store.js';
import { NODE_DAEMONSET, USED_PORTS_LABEL } from '../../shared/used-ports/record.js';
import { endpoint, table } from '../output.js';
import { BUNDLE_LABEL } from './bundle.js';
import { baseObjects, LABELS, PATH_SECRET, pathOfObject } from './objects.js';

const OURS = Object.entries(LABELS)
  .map((label) => label.join('='))
  .join();

/** Returns whether it went ahead. */
export async function uninstall(
  cluster: Cluster,
  { yes, keepPorts = false }: { yes?: boolean; keepPorts?: boolean },
): Promise<boolean> {
  const { api, namespace } = cluster;
  const namespacePath = pathOf('Namespace', undefined, namespace);
  const madeNamespace = (await api.get(namespacePath))?.metadata.labels?.['app.kubernetes.io/name'] === 'portlease';
  const leases = await cluster.ledger.read();
  const rows = (await listLoadBalancers(api))
    .filter((service) => showsOurStatus(service, leases))
    .map((service) => [
      `  ${keyOf(service)}`,
      statusAddresses(service)
        .flatMap((ip) => statusPorts(service).map(({ port, protocol }) => `${endpoint(ip, port)}/${protocol}`))
        .join(' '),
    ]);
  console.log(
    rows.length > 0
      ? `These Services will stop answering on these ports:\n${table(rows)}`
      : 'No Service depends on portlease.',
  );
  console.log(
    keepPorts
      ? "This removes portlease. Its config, its ledger and the Services' annotations stay, for a later install."
      : `This removes portlease, its config and its ledger${madeNamespace ? `, and the namespace ${namespace} with all in it` : ''}.`,
  );
  if (!yes && !(await confirmed())) {
    console.error('Nothing was removed. Answer yes, or pass --yes.');
    return false;
  }

  // The replicas go first, or they would put back what is removed.
  for (const path of [WEBHOOK_PATH, CONFIG_WEBHOOK_PATH]) await api.delete(path);
  await stopPods(api, namespace, `${OURS},app.kubernetes.io/component!=node`, `metadata.name!=${NODE_DAEMONSET}`);
  // Then the mappings, while `portlease node` still runs and the ports still lead to their own Services.
  await removeOutputs(cluster);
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
  await deleteAll(api, 'EndpointSlice', namespace, FLUSH_SLICES);
  await deleteAll(api, 'Lease', namespace, { labelSelector: OURS });
  const configPath = pathOf('ConfigMap', namespace, CONFIG_NAME);
  const paths = [
    pathOf('Secret', namespace, TLS_SECRET),
    pathOf('Secret', namespace, PATH_SECRET),
    pathOf('Lease', namespace, LEADER_LEASE),
    ...baseObjects(namespace).map(pathOfObject),
    ...(keepPorts ? [] : [configPath, ...(madeNamespace ? [namespacePath] : [])]),
  ];
  for (const path of paths) await api.delete(path);
  console.log('portlease is removed.');
  if (keepPorts) printConfig(await api.get(configPath));
  return true;
}

function printConfig(stored: ConfigMap | undefined): void {
  const text = stored?.data?.[CONFIG_KEY];
  if (text === undefined) console.error(`There is no ${CONFIG_NAME}. Install again with the config that you had.`);
  else
    console.log(
      `The ports stay the same as long as this config does:\n\n${escapeInvisible(text.replaceAll('\r', '').trimEnd())}`,
    );
}

async function stopPods(api: Api, namespace: string, labelSelector: string, workloads: string): Promise<void> {
  for (const kind of ['Deployment', 'DaemonSet'] as const)
    await deleteAll(api, kind, namespace, { labelSelector: OURS, fieldSelector: workloads });
  const areGone = async (): Promise<boolean> =>
    (await api.list(pathOf('Pod', namespace), { query: { labelSelector } })).length === 0;
  if (!(await poll(90, areGone, 500)))
    throw new InputError(`portlease's pods did not stop: see kubectl -n ${namespace} get pods, then run this again`);
}

async function removeOutputs({ outputs }: Cluster): Promise<void> {
  for (const name of OUTPUT_NAMES) {
    for (const output of (await outputs.listOwn(name)).items)
      if (serviceOfOutput(output)) await outputs.remove(name, output);
  }
}

/** Long enough for the mappings of a node that is down to expire. */
const UNMAP_SECONDS = 180;

async function awaitUnmapped(cluster: Cluster): Promise<void> {
  const live = async (): Promise<Mapping[]> =>
    (await cluster.usedPorts.freshMappings()).filter((mapping) => mayExist(mapping, cluster.now()));
  if ((await live()).length === 0) return;
  console.log("Waiting for the router's mappings to be deleted or to expire...");
  if (await poll(UNMAP_SECONDS, async () => (await live()).length === 0, 500)) return;
  throw new InputError(
    `the router may still forward ${(await live()).map(portName).join(', ')}: start portlease node, then run this again`,
  );
}

function showsOurStatus(service: Service, leases: LeaseView): boolean {
  return !isCompanion(service) && ingressOf(service).length > 0 && !otherStatusWriter(service, leases);
}

async function confirmed(): Promise<boolean> {
  process.stdout.write('Go ahead? [y/N] ');
  for await (const line of createInterface({ input: process.stdin })) return /^y(es)?$/i.test(line.trim());
  return false;
}

/** Removes helpers, statuses and annotations. Returns whether there were none left to remove. */
async function clearServices(
  { api, dataPlanes }: Cluster,
  leases: LeaseView,
  keepAnnotations: boolean,
): Promise<boolean> {
  const all = await api.list(pathOf('Service'));
  // A companion that a finalizer keeps has no status by now, and is left to that finalizer's owner.
  const live = all.filter((service) => !service.metadata.deletionTimestamp || ingressOf(service).length > 0);
  const inventories = await Promise.all(dataPlanes.map((plane) => plane.list(live)));
  const removals = inventories.flatMap((inventory) => inventory.orphans([])).map(({ remove }) => remove);
  const isMarked = (service: Service): boolean =>
    showsOurStatus(service, leases) || (!keepAnnotations && annotationOf(service, ASSIGNED_PORTS) !== undefined);
  for (const service of all.filter(isMarked)) {
    const assignment = keepAnnotations ? {} : { [ASSIGNED_PORTS]: null, [ASSIGNED_POOL]: null };
    const metadata = { annotations: { ...assignment, [RELEASED_DIGEST]: null } };
    const status = showsOurStatus(service, leases) ? { loadBalancer: { ingress: null } } : undefined;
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
