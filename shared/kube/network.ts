import type { ClusterNode, Network } from '../allocator/addresses.js';
import type { Api, KubeObject } from './api.js';
import { ignoring } from './api-error.js';
import type { ConfigMap } from './config-maps.js';
import { pathOf } from './paths.js';

export interface NodeObject extends KubeObject {
  status?: { addresses?: { type: string; address: string }[]; conditions?: { type: string; status: string }[] };
}

/** All that portlease takes from a node. */
export function summarizeNode({ metadata, status }: NodeObject): ClusterNode & Pick<Network, 'ipvs' | 'ovn'> {
  const annotations = metadata.annotations ?? {};
  return {
    name: metadata.name,
    ready: status?.conditions?.some(({ type, status }) => type === 'Ready' && status === 'True') ?? false,
    internalIPs: (status?.addresses ?? []).filter(({ type }) => type === 'InternalIP').map(({ address }) => address),
    // k3s and RKE2 have no kube-proxy ConfigMap, but note their flags on the node.
    ipvs: ['k3s.io/node-args', 'rke2.io/node-args'].some((key) => annotations[key]?.includes('proxy-mode=ipvs')),
    ovn: Object.keys(annotations).some((key) => key.startsWith('k8s.ovn.org/')),
  };
}

export async function readNetwork(api: Api): Promise<Network> {
  const [nodes, kubeProxy] = await Promise.all([
    api.list(pathOf('Node'), {}, summarizeNode),
    api.get<ConfigMap>(pathOf('ConfigMap', 'kube-system', 'kube-proxy')).catch(ignoring(403)),
  ]);
  const configured = Object.values(kubeProxy?.data ?? {}).some((text) =>
    /(^|[{,])\s*"?mode"?:\s*["']?ipvs\b/m.test(text),
  );
  return { nodes, ipvs: configured || nodes.some((node) => node.ipvs), ovn: nodes.some((node) => node.ovn) };
}

/** A complaint if the cluster is older than portlease can work with. */
export async function checkVersion(api: Api): Promise<string | undefined> {
  const { major, minor, gitVersion } = await api.call<Record<string, string>>('GET', '/version');
  if (Number(major) > 1 || Number.parseInt(minor ?? '', 10) >= 30) return undefined;
  return `Kubernetes ${gitVersion} lacks ipMode, so it would forward each Service's own ports: upgrade to 1.30 or later`;
}
