import type { Cluster } from '../cluster.js';
import type { DaemonSet, Helpers, Pod } from '../dataplanes/data-plane.js';
import { HELPER_LABEL, helperName } from '../dataplanes/helpers.js';
import { pathOf } from '../kube/paths.js';
import type { Service } from '../kube/service.js';
import { splitKey } from '../kube/service.js';

export async function readHelpers({ api, namespace }: Cluster, holder: string): Promise<Helpers> {
  const name = helperName(holder);
  const [companion, daemonSet] = await Promise.all([
    api.get<Service>(pathOf('Service', splitKey(holder).namespace, name)),
    api.get<DaemonSet>(pathOf('DaemonSet', namespace, name)),
  ]);
  const query = { labelSelector: `${HELPER_LABEL}=${name}` };
  return { companion, daemonSet, pods: daemonSet ? await api.list<Pod>(pathOf('Pod', namespace), { query }) : [] };
}

export async function listDaemonSets({ api, namespace }: Cluster): Promise<{ daemonSets: DaemonSet[]; pods: Pod[] }> {
  const query = { labelSelector: HELPER_LABEL };
  const daemonSets = await api.list<DaemonSet>(pathOf('DaemonSet', namespace), { query });
  return { daemonSets, pods: daemonSets.length > 0 ? await api.list<Pod>(pathOf('Pod', namespace), { query }) : [] };
}
