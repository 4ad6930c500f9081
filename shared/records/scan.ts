import { HELPER_LABEL } from '../annotations/names.js';
import { nodePortsOf, OTHER_SERVICES } from '../cluster/list-services.js';
import type { Api } from '../kube/api.js';
import type { Pod, Service } from '../kube/objects.js';
import { pathOf } from '../kube/paths.js';
import { externalIpsOf, keyOf, portsOf } from '../kube/service.js';
import type { PortUser } from '../model/port-user.js';
import type { Span } from '../model/ports.js';
import { isProtocol, MAX_PORTS } from '../model/ports.js';
import { USUAL_NODE_PORTS } from '../model/used-ports.js';
import { canonicalAddress } from '../util/ip.js';

export const UNFINISHED_PODS = { fieldSelector: 'status.phase!=Succeeded,status.phase!=Failed' };

/** The host ports of a scheduled pod's containers and sidecars. The pods of portlease's own DaemonSets have leases. */
export function podUser({ metadata, spec }: Pod, ownNamespace: string): PortUser | undefined {
  if (!spec?.nodeName || (metadata.namespace === ownNamespace && metadata.labels?.[HELPER_LABEL])) return undefined;
  const sidecars = (spec.initContainers ?? []).filter(({ restartPolicy }) => restartPolicy === 'Always');
  const ports = [...spec.containers, ...sidecars]
    .flatMap((container) => container.ports ?? [])
    .flatMap(({ hostPort, containerPort, hostIP = '', protocol }) => {
      const port = spec.hostNetwork ? containerPort : hostPort;
      const address = hostIP === '0.0.0.0' || hostIP === '::' ? undefined : canonicalAddress(hostIP);
      return port && isProtocol(protocol) ? { port, protocol, address } : [];
    });
  if (ports.length === 0) return undefined;
  return {
    kind: 'pod',
    name: keyOf({ metadata }),
    node: spec.nodeName,
    hostNetwork: spec.hostNetwork,
    labels: metadata.labels,
    ports,
  };
}

export function externalIpsUser(service: Service): PortUser | undefined {
  const addresses = externalIpsOf(service);
  if (addresses.length === 0) return undefined;
  // Bounded, since a tenant chooses both lists and they multiply.
  const ports = addresses.slice(0, 16).flatMap((address) =>
    portsOf(service)
      .slice(0, MAX_PORTS)
      .map(({ port, protocol }) => ({ port, protocol, address })),
  );
  return { kind: 'external-ips', name: keyOf(service), ports };
}

/** The API does not show `--service-node-port-range`, so this is the usual range, widened to each node port seen. */
export function widened(known: Span | undefined, nodePorts: number[]): Span | undefined {
  let range = known;
  for (const port of nodePorts) {
    const { from, to } = range ?? USUAL_NODE_PORTS;
    if (port < from || port > to) range = { from: Math.min(from, port), to: Math.max(to, port) };
  }
  return range;
}

async function apiServerUsers(api: Api): Promise<PortUser[]> {
  const slice = await api.get(pathOf('EndpointSlice', 'default', 'kubernetes'));
  const addresses = (slice?.endpoints ?? []).flatMap((endpoint) => endpoint.addresses);
  const ports = addresses.flatMap((address) =>
    (slice?.ports ?? []).flatMap(({ port }) => (port ? { port, protocol: 'TCP' as const, address } : [])),
  );
  return ports.length > 0 ? [{ kind: 'api-server', ports }] : [];
}

/** The users of ports that the API shows. `loadBalancers` is a list that the caller has already. */
export async function scanCluster(
  api: Api,
  namespace: string,
  loadBalancers: Service[],
): Promise<{ users: PortUser[]; nodePorts: number[] }> {
  const nodePorts: number[] = [];
  const scanService = (service: Service): PortUser | undefined => {
    for (const [name] of nodePortsOf(service)) nodePorts.push(Number.parseInt(name, 10));
    return externalIpsUser(service);
  };
  const found = await Promise.all([
    api.list(pathOf('Pod'), { query: UNFINISHED_PODS }, (pod) => podUser(pod, namespace)),
    apiServerUsers(api),
    api.list(pathOf('Service'), { query: OTHER_SERVICES }, scanService),
    loadBalancers.map(scanService),
  ]);
  return { users: found.flat().filter((user) => user !== undefined), nodePorts };
}
