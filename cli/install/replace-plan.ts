import { isIP } from 'node:net';
import { Addresses } from '../../shared/addresses/addresses.js';
import { otherStatusWriter } from '../../shared/allocator/ownership.js';
import { parseConfig } from '../../shared/config/parse.js';
import type { Service } from '../../shared/kube/objects.js';
import { keyOf, portsOf, statusAddresses } from '../../shared/kube/service.js';
import { describeChanges } from '../../shared/messages/config-changes.js';
import { isLoss } from '../../shared/model/config-change.js';
import { WEB_PORTS } from '../../shared/model/host-name.js';
import type { LeaseView } from '../../shared/model/lease.js';
import type { ClusterNode } from '../../shared/model/network.js';
import { addressesOfNode, EXTERNAL_NODES, isNodesEntry, NODES } from '../../shared/model/network.js';
import type { Config } from '../../shared/model/pool.js';
import type { Portlease } from '../../shared/portlease.js';
import { previewConfig } from '../../shared/sweep/preview.js';
import { dryRunUnder } from '../inspect/plan.js';
import type { Setting } from '../installation/config-edit.js';
import { withSettings } from '../installation/config-edit.js';
import type { Forecast } from './forecast.js';
import type { Survey } from './survey.js';
import { poolShownBy } from './survey.js';

/** The two settings that make portlease adopt the other load balancer's Services. */
export const TAKING_OVER: Setting[] = [
  [['defaultClass'], true],
  [['takeOver'], true],
];

export const TAKEN_OVER: Setting[] = [
  [['defaultClass'], true],
  [['takeOver'], false],
];

/** The Services that show another load balancer's address, and that portlease could adopt. */
export function toAdopt(services: Service[], leases?: LeaseView): Service[] {
  return services.filter(
    (service) =>
      !service.spec.loadBalancerClass && !service.metadata.deletionTimestamp && otherStatusWriter(service, leases),
  );
}

/**
 * The config with pools in which each Service can stay where it is. It goes by the statuses, which outlast the other
 * load balancer, and leaves alone what is there already. So a run that was cut off comes to the same config.
 */
export function withPoolsForTakeOver(text: string, found: Survey): string {
  const theirs = toAdopt(found.services);
  const isOfServiceLb = (service: Service): boolean => ['k3s', 'rke2'].includes(otherStatusWriter(service) ?? '');
  let edited = theirs.some(isOfServiceLb) ? withSettings(text, likeServiceLb(parseConfig(text), found)) : text;
  for (const addresses of addressGroups(
    theirs.filter((service) => !isOfServiceLb(service)),
    found.nodes,
  ))
    edited = withSettings(edited, poolOfItsOwn(addresses, parseConfig(edited), found.nodes));
  for (const controller of found.controllers.filter((service) => theirs.includes(service)))
    edited = withSettings(edited, keepingWebPorts(controller, parseConfig(edited), found));
  return edited;
}

function likeServiceLb({ pools }: Config, { surroundings }: Survey): Setting[] {
  const index = pools.findIndex(({ addresses }) => addresses.some(isNodesEntry));
  const pool = pools[index];
  if (!pool) return [];
  const addresses = pool.addresses.map((entry) => (entry === NODES ? EXTERNAL_NODES : entry));
  return [
    [['pools', index, 'addresses'], addresses],
    ...Object.entries(surroundings.nodeSelector ?? {}).map(
      ([label, value]): Setting => [['pools', index, 'nodeSelector', label], value],
    ),
  ];
}

/** Addresses that one Service shows together, as a dual-stack one does, share a pool. */
function addressGroups(services: Service[], nodes: ClusterNode[]): string[][] {
  let groups: string[][] = [];
  for (const service of services) {
    const own = statusAddresses(service).filter((address) => isIP(address));
    const joined = groups.filter((group) => group.some((address) => own.includes(address)));
    if (own.length > 0)
      groups = [...groups.filter((group) => !joined.includes(group)), [...new Set([...joined.flat(), ...own])]];
  }
  // Those of nodes come first, since one of them may take over the pool that has all nodes.
  const ofNodes = nodes.flatMap(addressesOfNode);
  const rank = ([first = '']: string[]): string => `${Number(!ofNodes.includes(first))} ${first}`;
  return groups.sort((a, b) => rank(a).localeCompare(rank(b)));
}

/** A pool opens each port on all of its addresses, so one pool for all would open each Service on the others' too. */
function poolOfItsOwn(addresses: string[], config: Config, nodes: ClusterNode[]): Setting[] {
  const known = new Addresses(config, nodes);
  const settings: Setting[] = [];
  for (const [index, pool] of config.pools.entries()) {
    const covered = known.coveredBy(pool);
    const rest = covered.filter((address) => !addresses.includes(address));
    // Only a pool of all nodes is split. One that names its addresses is as its owner wants it.
    if (rest.length < covered.length && (rest.length === 0 || !pool.addresses.some(isNodesEntry))) return [];
    if (rest.length < covered.length) settings.push([['pools', index, 'addresses'], rest]);
  }
  const name = `ip-${addresses[0]?.replace(/[.:]+/g, '-').slice(-37)}`.replace(/-$/, '');
  return [...settings, [['pools', config.pools.length], { name, addresses }]];
}

function keepingWebPorts(controller: Service, config: Config, found: Survey): Setting[] {
  const index = poolShownBy(controller, config, found) ?? 0;
  const ports = Object.values(WEB_PORTS).filter(
    (port) => portsOf(controller).some((each) => each.port === port) && !config.pools[index]?.keepFor.has(port),
  );
  return ports.length > 0 ? [[['pools', index, 'keepFor', keyOf(controller)], ports]] : [];
}

/** What a Service that answers now would lose under this config, each with what to do about it. */
export async function lossesUnder(cluster: Portlease, config: Config, forecasts: Forecast[]): Promise<string[]> {
  const dryRun = await dryRunUnder(cluster, config);
  const { network, nodeReports } = dryRun.state;
  const changes = (await previewConfig(cluster, dryRun))
    .map((change) => ({ ...change, effects: change.effects.filter(isLoss) }))
    .filter(({ effects }) => effects.length > 0);
  const reported = [...nodeReports.byNode.values()].flatMap(({ networks = [] }) =>
    networks.map(({ cidr }) => cidr.split('/')[0]),
  );
  const onNodes = new Set([...network.nodes.flatMap(addressesOfNode), ...reported]);
  const lostAddresses = forecasts
    .filter(({ service, isOurs }) => isOurs && otherStatusWriter(service))
    .flatMap(({ service, addresses }) =>
      statusAddresses(service).flatMap((address) => {
        const loss = `${keyOf(service)} would lose the address ${address}`;
        if (!isIP(address) || (onNodes.has(address) && addresses.includes(address))) return [];
        return onNodes.has(address)
          ? `${loss}, which its pool would not forward: add it to that pool's addresses`
          : `${loss}, which no node has. portlease announces no address by ARP or BGP: add it to a node's interface, with that network's prefix. A plain portlease install then makes each node report its addresses`;
      }),
    );
  return [
    ...describeChanges(changes).map((line, index) =>
      changes[index]?.isTakenOver ? line : `${line}: write the pools yourself, so that it keeps that`,
    ),
    ...lostAddresses,
  ];
}
