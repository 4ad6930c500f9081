// With any image but portlease's own, the pods mount their code from ConfigMaps. scripts/mounted-code.mjs prepares those.

import { readFileSync } from 'node:fs';
import { packaged } from '../../server/package-root.js';
import type { Api } from '../../shared/kube/api.js';
import type { ConfigMap, KubeObject, Pod } from '../../shared/kube/objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import { annotationOf } from '../../shared/kube/service.js';

export const LABELS = { 'app.kubernetes.io/name': 'portlease' };
export const BUNDLE_LABEL = 'portlease.dev/bundle';

export type Workload = 'server' | 'node';

type PodSpec = NonNullable<Pod['spec']>;

interface Mount {
  configMaps: { name: string; key: string }[];
  /** Node's arguments in place of a file of the image. */
  script: string[];
  volumeMounts: PodSpec['containers'][number]['volumeMounts'];
  volumes: PodSpec['volumes'];
}

function read(file: string): Buffer {
  return readFileSync(packaged('deploy/chart/charts/code/files', file));
}

function readMounts(): Record<Workload, Mount> {
  return JSON.parse(read('bundle.json').toString());
}

/** The chart's subchart `code` renders the same. */
export function bundleObjects(namespace: string): ConfigMap[] {
  return Object.entries(readMounts()).flatMap(([workload, { configMaps }]) =>
    configMaps.map(({ name, key }) => ({
      apiVersion: 'v1',
      kind: 'ConfigMap',
      metadata: { name, namespace, labels: { ...LABELS, [BUNDLE_LABEL]: 'true' } },
      immutable: true,
      binaryData: { [key]: read(`${workload}/${key}`).toString('base64') },
    })),
  );
}

export function withCodeMounted(pod: PodSpec, workload: Workload): PodSpec {
  const { script, volumeMounts, volumes } = readMounts()[workload];
  const containers = pod.containers.map(({ command = [], ...container }) => ({
    ...container,
    command: [...command.slice(0, -1), ...script],
    volumeMounts,
  }));
  return { ...pod, containers, volumes };
}

/** Deletes all code but the current and that before it, which `kubectl rollout undo` goes back to. */
export async function pruneBundles(api: Api, namespace: string): Promise<void> {
  const revision = (replicaSet: KubeObject): number =>
    Number(annotationOf(replicaSet, 'deployment.kubernetes.io/revision'));
  const replicaSets = await api.list(pathOf('ReplicaSet', namespace), {
    query: { labelSelector: 'app.kubernetes.io/component=server' },
  });
  const versions = replicaSets
    .sort((a, b) => revision(b) - revision(a))
    .map(({ spec }) => codeOf(spec?.template?.spec));
  const kept = [...new Set(versions)].slice(0, 2);
  for (const { metadata } of await api.listMetadata(pathOf('ConfigMap', namespace), {
    query: { labelSelector: BUNDLE_LABEL },
  })) {
    if (!kept.includes(bundleIn(metadata.name) ?? '')) await api.delete(pathOf('ConfigMap', namespace, metadata.name));
  }
}

/** The bundle that a pod mounts, or else its image. */
function codeOf(pod: PodSpec | undefined): string | undefined {
  return bundleIn(JSON.stringify(pod?.volumes ?? [])) ?? pod?.containers[0]?.image;
}

/** What the names of one version's ConfigMaps begin with. */
function bundleIn(text: string): string | undefined {
  return /portlease-bundle-[0-9a-f]+/.exec(text)?.[0];
}
