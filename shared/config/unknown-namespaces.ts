import type { Api } from '../kube/api.js';
import type { KubeObject } from '../kube/objects.js';
import { pathOf } from '../kube/paths.js';
import type { Config } from '../model/pool.js';
import type { Mistake } from '../model/refusal.js';

/** The namespaces that pools name and that don't exist. `planned` are objects that are about to be applied. */
export async function unknownNamespaces(api: Api, { pools }: Config, planned: KubeObject[] = []): Promise<Mistake[]> {
  const named = pools.flatMap(({ name: pool, namespaces, hostNames, router }) =>
    Object.entries({
      namespaces,
      'hostNames.namespaces': hostNames?.namespaces,
      'router.namespaces': router?.namespaces,
    }).flatMap(([key, names = []]) =>
      names.filter((namespace) => namespace !== '*').map((namespace) => ({ pool, key, namespace })),
    ),
  );
  if (named.length === 0) return [];
  const existing = [
    ...(await api.listMetadata(pathOf('Namespace'))),
    ...planned.filter(({ kind }) => kind === 'Namespace'),
  ];
  const known = new Set(existing.map(({ metadata }) => metadata?.name));
  return named.filter(({ namespace }) => !known.has(namespace)).map((each) => ({ code: 'unknown-namespace', ...each }));
}
