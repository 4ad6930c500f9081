import { createInterface } from 'node:readline';
import { TLS_SECRET } from '../../server/own-certificate.js';
import { poll } from '../../server/waiting.js';
import { WEBHOOK_PATH } from '../../server/webhook.js';
import { ASSIGNED_POOL, ASSIGNED_PORTS } from '../../shared/allocator/annotations.js';
import { otherStatusWriter, statusManagersOf, statusPorts } from '../../shared/allocator/ownership.js';
import type { Cluster } from '../../shared/cluster.js';
import { CONFIG_NAME } from '../../shared/config/source.js';
import { removeCompanion } from '../../shared/dataplanes/companion.js';
import { HELPER_LABEL } from '../../shared/dataplanes/helpers.js';
import { RECORD_LABEL } from '../../shared/dataplanes/rootlesskit/record.js';
import { InputError } from '../../shared/errors.js';
import { type Api, type KubeObject, METADATA_LIST } from '../../shared/kube/api.js';
import { isConflict } from '../../shared/kube/api-error.js';
import { LEADER_LEASE } from '../../shared/kube/election.js';
import { listLoadBalancers } from '../../shared/kube/list-services.js';
import { type Kind, pathOf, servicePath } from '../../shared/kube/paths.js';
import type { Service } from '../../shared/kube/service.js';
import { annotationOf, FIELD_MANAGER, ingressOf, isCompanion, keyOf } from '../../shared/kube/service.js';
import { LEDGER_LABEL } from '../../shared/ledger/format.js';
import { DAMAGED_LABEL } from '../../shared/ledger/store.js';
import { endpoint, table } from '../output.js';
import { BUNDLE_LABEL, baseObjects, LABELS, PATH_SECRET, pathOfObject } from './objects.js';

const OURS = Object.entries(LABELS)
  .map((label) => label.join('='))
  .join();

/** Gives whether it went ahead. */
export async function uninstall({ api, namespace }: Cluster, { yes }: { yes?: boolean }): Promise<boolean> {
  const namespacePath = pathOf('Namespace', undefined, namespace);
  const madeNamespace =
    (await api.get<KubeObject>(namespacePath))?.metadata.labels?.['app.kubernetes.io/name'] === 'portlease';
  const rows = (await listLoadBalancers(api)).filter(showsOurStatus).map((service) => [
    `  ${keyOf(service)}`,
    ingressOf(service)
      .flatMap(({ ip = '' }) => statusPorts(service).map(({ port, protocol }) => `${endpoint(ip, port)}/${protocol}`))
      .join(' '),
  ]);
  console.log(
    rows.length > 0
      ? `These Services will stop answering on these ports:\n${table(rows)}`
      : 'No Service depends on portlease.',
  );
  console.log(
    `This removes portlease, its config and its ledger${madeNamespace ? `, and the namespace ${namespace} with all in it` : ''}.`,
  );
  if (!yes && !(await confirmed())) {
    console.error('Nothing was removed. Answer yes, or pass --yes.');
    return false;
  }

  // The replicas go first, or they would put back what is removed.
  await api.delete(WEBHOOK_PATH);
  await deleteAll(api, 'Deployment', namespace, { labelSelector: OURS });
  const stopped = await poll(
    90,
    async () => (await api.list(pathOf('Pod', namespace), { query: { labelSelector: OURS } })).length === 0,
    500,
  );
  if (!stopped)
    throw new InputError(`portlease's pods did not stop: see kubectl -n ${namespace} get pods, then run this again`);
  if (!(await poll(30, () => clearServices(api), 200))) {
    throw new InputError(
      "something keeps putting portlease's objects back: stop any portlease agent or function, then run this again",
    );
  }

  await deleteAll(api, 'DaemonSet', namespace, { labelSelector: HELPER_LABEL });
  await deleteAll(api, 'Event', undefined, { fieldSelector: 'source=portlease' });
  for (const labelSelector of [LEDGER_LABEL, DAMAGED_LABEL, RECORD_LABEL, BUNDLE_LABEL])
    await deleteAll(api, 'ConfigMap', namespace, { labelSelector });
  const paths = [
    pathOf('ConfigMap', namespace, CONFIG_NAME),
    pathOf('Secret', namespace, TLS_SECRET),
    pathOf('Secret', namespace, PATH_SECRET),
    pathOf('Lease', namespace, LEADER_LEASE),
    ...baseObjects(namespace).map(pathOfObject),
    ...(madeNamespace ? [namespacePath] : []),
  ];
  for (const path of paths) await api.delete(path);
  console.log('portlease is removed.');
  return true;
}

function showsOurStatus(service: Service): boolean {
  if (isCompanion(service) || ingressOf(service).length === 0) return false;
  return (
    statusManagersOf(service).includes(FIELD_MANAGER) ||
    (Boolean(annotationOf(service, ASSIGNED_PORTS)) && !otherStatusWriter(service))
  );
}

async function confirmed(): Promise<boolean> {
  process.stdout.write('Go ahead? [y/N] ');
  for await (const line of createInterface({ input: process.stdin })) return /^y(es)?$/i.test(line.trim());
  return false;
}

/** Removes companions, statuses and annotations. Gives whether there were none left to remove. */
async function clearServices(api: Api): Promise<boolean> {
  const marked = (service: Service): boolean =>
    isCompanion(service)
      ? !service.metadata.deletionTimestamp
      : showsOurStatus(service) || Boolean(annotationOf(service, ASSIGNED_PORTS));
  const services = (await api.list<Service>(pathOf('Service'))).filter(marked);
  for (const service of services) {
    const metadata = { annotations: { [ASSIGNED_PORTS]: null, [ASSIGNED_POOL]: null } };
    const status = showsOurStatus(service) ? { loadBalancer: { ingress: null } } : undefined;
    try {
      if (isCompanion(service)) await removeCompanion(api, service);
      else await api.patch(`${servicePath(keyOf(service))}/status`, service, { metadata, status });
    } catch (error) {
      if (!isConflict(error)) throw error;
    }
  }
  return services.length === 0;
}

async function deleteAll(
  api: Api,
  kind: Kind,
  namespace: string | undefined,
  query: Record<string, string>,
): Promise<void> {
  for (const { metadata } of await api.list<KubeObject>(pathOf(kind, namespace), { query, accept: METADATA_LIST })) {
    await api.delete(pathOf(kind, metadata.namespace, metadata.name));
  }
}
