import { assignedName, assignedUrls } from '../../features/host-names/annotations.js';
import { isMapped } from '../../features/sharing/mapping.js';
import { mappingsIn } from '../../features/sharing/node-record.js';
import { publicPortsOf } from '../../features/sharing/public-condition.js';
import { nodesWithReadyPods, openAddresses, shownAddresses } from '../../shared/addresses/shown-addresses.js';
import type { ClusterState } from '../../shared/allocator/cluster-state.js';
import { answeringPorts, statusGrants } from '../../shared/allocator/service-status.js';
import { ASSIGNED_POOL } from '../../shared/annotations/names.js';
import { assignedRanges } from '../../shared/annotations/port-range.js';
import type { Api } from '../../shared/kube/api.js';
import { listSlices } from '../../shared/kube/endpoint-slices.js';
import type { Service } from '../../shared/kube/objects.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import { annotationOf, isLocal, keyOf, portsOf, statusAddresses } from '../../shared/kube/service.js';
import { poolNamed } from '../../shared/model/pool.js';
import { grantRuns, numbersFrom } from '../../shared/model/port-runs.js';
import type { Grant, Port } from '../../shared/model/ports.js';
import { outsideOf, portName } from '../../shared/model/ports.js';
import { endpoint, isPublicIPv4 } from '../../shared/util/ip.js';
import { publicGrantsOf } from './share.js';

/** Tells every address on which an outside port of a Service answers, given those that its status shows for it. */
export type Answering = (service: Service, outside: Port, shown: string[]) => string[];

/** A status that shows a host name or the router's address hides the pool's own, and a partly mapped one the router's. */
export async function readAnswering(api: Api, state: ClusterState, services: Service[]): Promise<Answering> {
  const slices = await listSlices(api, new Set(services.filter(isLocal).filter(hidesAddresses).map(keyOf)));
  return answeringOf(state, services, (key) => nodesWithReadyPods(slices.get(key) ?? []), api.serverTime());
}

function hidesAddresses(service: Service): boolean {
  return publicPortsOf(service) !== undefined || statusAddresses(service).includes(assignedName(service) ?? '');
}

/** The same, for a caller that knows which nodes have a ready pod of each Service. Pure. */
export function answeringOf(
  state: ClusterState,
  services: Service[],
  podNodesOf: (key: ServiceKey) => Set<string>,
  now: number,
): Answering {
  const mappings = mappingsIn(state.nodeReports).filter(
    (mapping) => isMapped(mapping, now) && isPublicIPv4(mapping.wanAddress ?? '') && !mapping.publicPort,
  );
  const mapped = new Map(mappings.map((mapping) => [`${mapping.holder} ${portName(mapping)}`, mapping.wanAddress]));
  const usual = new Map<ServiceKey, string[]>();
  for (const service of services.filter(hidesAddresses)) {
    const pool = poolNamed(state.config, annotationOf(service, ASSIGNED_POOL));
    const podNodes = isLocal(service) ? podNodesOf(keyOf(service)) : undefined;
    if (pool)
      usual.set(
        keyOf(service),
        shownAddresses(service, pool, openAddresses(service, pool, state, podNodes), state, podNodes),
      );
  }
  return (service, outside, shown) => {
    const hidden = usual.get(keyOf(service));
    if (!hidden?.length || !answeringPorts(service).has(portName(outside))) return shown;
    const { hostname } = poolNamed(state.config, annotationOf(service, ASSIGNED_POOL))?.router ?? {};
    const wanAddress = mapped.get(`${keyOf(service)} ${portName(outside)}`);
    // A host name stands beside these as a URL.
    const others = shown.filter((address) => address !== assignedName(service));
    return [...new Set([...others, ...hidden, ...(wanAddress ? [hostname ?? wanAddress] : [])])];
  };
}

/** Its URLs, and then each address with each run of ports. */
export function whereItAnswers(service: Service, answeringOn: Answering = (_service, _port, shown) => shown): string[] {
  const grants = [...statusGrants(service), ...assignedRanges(service)];
  const shown = statusAddresses(service);
  if (shown.length === 0) return [];
  const addresses = grants.slice(0, 1).flatMap((grant) => answeringOn(service, outsideOf(grant), shown));
  const mapped = publicPortsOf(service);
  const atHome = [...new Set(addresses)].filter((address) => address !== mapped?.host);
  return [
    ...assignedUrls(service).values(),
    ...onAddresses(service, atHome, grants),
    ...(mapped ? onAddresses(service, [mapped.host], publicGrantsOf(service)) : []),
  ];
}

/** A Service with more ports has long runs of them, which are told by their own numbers. */
const MAX_NAMED_PORTS = 8;

/** As in `192.0.2.10:2456-2457/UDP`. One of several ports that has lost its number is named: `192.0.2.10:20001 (ssh)`. */
export function onAddresses(service: Service, addresses: string[], grants: Grant[]): string[] {
  const named = portsOf(service).length <= MAX_NAMED_PORTS ? portsOf(service) : [];
  const names = new Map(named.map((port) => [portName(port), port.name]));
  const nameOf = (grant: Grant): string => (grant.outside !== grant.port && names.get(portName(grant))) || '';
  const runs = grantRuns(grants, nameOf);
  const described = runs.map((run) => {
    const [first] = run;
    const numbers = numbersFrom(first.outside, run.length) + (first.protocol === 'TCP' ? '' : `/${first.protocol}`);
    if (first.outside === first.port || runs.length === 1) return numbers;
    return `${numbers} (${nameOf(first) || numbersFrom(first.port, run.length)})`;
  });
  return addresses.flatMap((address) => described.map((ports) => endpoint(address, ports)));
}
