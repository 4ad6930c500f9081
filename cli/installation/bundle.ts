import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { packaged } from '../../server/package-root.js';
import type { Api } from '../../shared/kube/api.js';
import type { ConfigMap, KubeObject } from '../../shared/kube/objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import { annotationOf } from '../../shared/kube/service.js';

export const BUNDLE_LABEL = 'portlease.dev/bundle';

/**
 * The ConfigMaps that hold the code. Client-side apply copies an object into an annotation of at most 256 KiB, so the
 * replicas' bundle is split over two more beside the first, and multicast DNS has a fourth. The chart's subchart `code` does the same.
 */
export function bundleObjects(namespace: string): { name: string; objects: ConfigMap[] } {
  const read = (file: string): Buffer => readFileSync(packaged('deploy/chart/charts/code/files', file));
  const [loader, server, node, mdns] = [
    read('start.cjs'),
    read('portlease.cjs.br'),
    read('node.cjs'),
    read('mdns.cjs'),
  ];
  // Named by content, so that an upgrade rolls the pods, and old ones keep their own code meanwhile.
  const name = `portlease-bundle-${createHash('sha256').update(loader).update(server).update(node).update(mdns).digest('hex').slice(0, 10)}`;
  const configMap = (suffix: string, content: Pick<ConfigMap, 'data' | 'binaryData'>): ConfigMap => ({
    apiVersion: 'v1',
    kind: 'ConfigMap',
    metadata: {
      name: name + suffix,
      namespace,
      labels: { ...LABELS, [BUNDLE_LABEL]: 'true' },
      // Flux would otherwise take each `${…}` in the code for a variable.
      annotations: { 'kustomize.toolkit.fluxcd.io/substitute': 'disabled' },
    },
    ...content,
  });
  const text = server.toString('base64');
  const middle = Math.floor(text.length / 8) * 4;
  const parts = [text.slice(0, middle), text.slice(middle)].map((part, index) =>
    configMap(`-${index + 1}`, { binaryData: { [`portlease.cjs.br.${index + 1}`]: part } }),
  );
  const first = configMap('', { data: { 'start.cjs': `${loader}`, 'node.cjs': `${node}` } });
  return { name, objects: [first, ...parts, configMap('-mdns', { data: { 'mdns.cjs': `${mdns}` } })] };
}

/** Deletes all bundles but the current one and the one before it, which `kubectl rollout undo` goes back to. */
export async function pruneBundles(api: Api, namespace: string): Promise<void> {
  const revision = (replicaSet: KubeObject): number =>
    Number(annotationOf(replicaSet, 'deployment.kubernetes.io/revision'));
  const replicaSets = await api.list(pathOf('ReplicaSet', namespace), {
    query: { labelSelector: 'app.kubernetes.io/component=server' },
  });
  const mounted = replicaSets
    .sort((a, b) => revision(b) - revision(a))
    .flatMap(({ spec }) => spec?.template?.spec?.volumes?.find(({ name }) => name === 'bundle') ?? [])
    .flatMap(({ configMap, projected }) => (configMap ?? projected?.sources?.[0]?.configMap)?.name ?? []);
  const kept = [...new Set(mounted)].slice(0, 2);
  for (const { metadata } of await api.listMetadata(pathOf('ConfigMap', namespace), {
    query: { labelSelector: BUNDLE_LABEL },
  })) {
    if (!kept.some((name) => metadata.name.startsWith(name)))
      await api.delete(pathOf('ConfigMap', namespace, metadata.name));
  }
}
export const LABELS = { 'app.kubernetes.io/name': 'portlease' };
