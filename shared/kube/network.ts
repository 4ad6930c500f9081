import { parse } from 'yaml';
import type { ClusterNode, Network } from '../allocator/addresses.js';
import { distributionUsers } from '../used-ports/distributions.js';
import type { Api } from './api.js';
import { ignoring } from './api-error.js';
import type { KubeNode, KubeObject } from './objects.js';
import { isReady } from './objects.js';
import { pathOf } from './paths.js';

/** The node's command line, which k3s and RKE2 record on it as a JSON list. */
export function nodeArguments({ metadata }: KubeObject, distribution: 'k3s' | 'rke2'): string[] {
  const parsed = parseOrSkip(metadata.annotations?.[`${distribution}.io/node-args`]);
  return Array.isArray(parsed) ? parsed.map(String) : [];
}

/** The values of a flag that may be repeated, in either form: `--flag value` or `--flag=value`. */
export function flagValues(args: string[], flag: string): string[] {
  return args.flatMap((arg, index) => {
    if (arg.startsWith(`${flag}=`)) return arg.slice(flag.length + 1);
    return args[index - 1] === flag ? arg : [];
  });
}

/** JSON or YAML that another program owns. If it can't be parsed, it says nothing about the network. */
function parseOrSkip(text: string | undefined): unknown {
  try {
    return text === undefined ? undefined : parse(text, { logLevel: 'error' });
  } catch {
    return undefined;
  }
}

/** All that portlease reads from a node. */
export function summarizeNode(node: KubeNode): ClusterNode & Pick<Network, 'ipvs' | 'ovn'> {
  const { metadata, status } = node;
  const addresses = (kind: string): string[] =>
    (status?.addresses ?? []).filter(({ type }) => type === kind).map(({ address }) => address);
  // k3s and RKE2 have no kube-proxy ConfigMap.
  const proxyFlags = flagValues([...nodeArguments(node, 'k3s'), ...nodeArguments(node, 'rke2')], '--kube-proxy-arg');
  return {
    name: metadata.name,
    ready: isReady(node),
    labels: metadata.labels ?? {},
    internalIPs: addresses('InternalIP'),
    externalIPs: addresses('ExternalIP'),
    distribution: distributionUsers(node),
    ipvs: proxyFlags.some((flag) => flag === 'proxy-mode=ipvs' || flag === '--proxy-mode=ipvs'),
    ovn: Object.keys(metadata.annotations ?? {}).some((key) => key.startsWith('k8s.ovn.org/')),
  };
}

export async function readNetwork(api: Api): Promise<Network> {
  const [nodes, kubeProxy] = await Promise.all([
    api.list(pathOf('Node'), {}, summarizeNode),
    api.get(pathOf('ConfigMap', 'kube-system', 'kube-proxy')).catch(ignoring(403)),
  ]);
  const modes = Object.values(kubeProxy?.data ?? {}).map((text) => (parseOrSkip(text) as { mode?: unknown })?.mode);
  return {
    nodes,
    ipvs: modes.includes('ipvs') || nodes.some((node) => node.ipvs),
    ovn: nodes.some((node) => node.ovn),
  };
}
