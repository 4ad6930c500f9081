import { isIPv4 } from 'node:net';
import { hidesVisitors, mayUseRouter } from '../allocator/announcement-rules.js';
import type { ClusterState } from '../allocator/cluster-state.js';
import type { Decision } from '../allocator/decide.js';
import { announcementsOf } from '../annotations/announcements.js';
import { CHANGED_AT } from '../annotations/names.js';
import type { ConfigMap, Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import type { AnnouncementProblem } from '../model/announcement-problem.js';
import { isMapped, mappingsIn } from '../model/mapping.js';
import { addressesOfNode } from '../model/network.js';
import type { Pool } from '../model/pool.js';
import { outsideOf, portName } from '../model/ports.js';
import type { RouterRequest } from '../records/router-request.js';
import { parseRouterRequest, ROUTER_REQUEST_KEY } from '../records/router-request.js';
import { isPublicIPv4 } from '../util/ip.js';

/** How long the first ConfigMap and SRV record wait for the router, so that they name its address. */
const FIRST_ANSWER_MS = 20_000;

export interface RouterPlan {
  /** Missing if nothing is to be mapped. */
  request?: RouterRequest;
  /** Set while every requested port is mapped. */
  wanAddress?: string;
  /** What the status shows in place of the usual addresses. */
  shown?: string;
  problem?: AnnouncementProblem;
  /** How much longer the node's first answer is waited for. */
  waitMs?: number;
}

export interface RouterInputs {
  key: ServiceKey;
  service?: Service;
  state: ClusterState;
  /** The nodes that have a ready pod of the Service. */
  podNodes?: Set<string>;
  outputs?: { routerRequest: { object?: ConfigMap } };
}

/** What to ask of the router for a Service that is forwarded on these addresses, and what has come of it. Pure. */
export function planRouter(
  observed: RouterInputs,
  decision: Decision | undefined,
  forwarded: string[],
  now: number,
): RouterPlan {
  const { key, service, state, outputs } = observed;
  const pool = decision?.pool;
  if (!service || !decision || !pool?.router || !mayUseRouter(pool, service) || forwarded.length === 0) return {};
  const wanted = announcementsOf(service).router;
  const ports = decision.grants.filter((grant) => wanted.has(portName(grant))).map(outsideOf);
  if (ports.length === 0 || hidesVisitors(service, pool)) return {};

  const stored = outputs?.routerRequest.object;
  const address = targetAddress(observed, pool, forwarded, parseRouterRequest(stored)?.address);
  if (!address) return { problem: { code: 'router-no-address' } };
  const request = { holder: key, pool: pool.name, gateway: pool.router.gateway, address, ports };

  const own = mappingsIn(state.usedPorts.records).filter(
    (mapping) => mapping.holder === key && mapping.pool === pool.name && mapping.address === address,
  );
  // A floating address that has moved is in two nodes' records.
  const mappings = ports.map((port) => {
    const reported = own.filter((mapping) => portName(mapping) === portName(port));
    return reported.find((mapping) => isMapped(mapping, now)) ?? reported.find(({ failure }) => failure);
  });
  const failed = mappings.find((mapping) => mapping?.failure);
  if (failed?.failure) {
    const { port, protocol, gateway, failure } = failed;
    return { request, problem: { code: 'router-failed', port: { port, protocol }, gateway, failure } };
  }
  const wanAddress = mappings[0]?.wanAddress;
  if (!wanAddress || !mappings.every((mapping) => mapping && isMapped(mapping, now))) {
    const waitMs = (Date.parse(stored?.metadata.annotations?.[CHANGED_AT] ?? '') || now) + FIRST_ANSWER_MS - now;
    const isNew = !stored || stored.data?.[ROUTER_REQUEST_KEY] !== JSON.stringify(request);
    if (isNew || waitMs > 0) return { request, waitMs: isNew ? FIRST_ANSWER_MS : waitMs };
    return { request, problem: { code: 'router-unreported', address } };
  }
  if (!isPublicIPv4(wanAddress)) return { request, wanAddress, problem: { code: 'double-nat', wanAddress } };
  if (ports.length < decision.grants.length)
    return { request, wanAddress, problem: { code: 'partly-mapped', wanAddress } };
  // Where the status is what forwards, it must keep the pool's own addresses.
  return {
    request,
    wanAddress,
    shown: pool.capabilities.movesPorts ? (pool.router.hostname ?? wanAddress) : undefined,
  };
}

/** The IPv4 address that the router should forward to. It stays the same while no other is better. */
function targetAddress(
  { state, podNodes }: RouterInputs,
  pool: Pool,
  forwarded: string[],
  current?: string,
): string | undefined {
  const rank = (address: string): string => {
    const node = state.network.nodes.find((each) => addressesOfNode(each).includes(address));
    const inOrderOfWeight = [
      node && !node.ready,
      node && pool.capabilities.localPolicy && podNodes && !podNodes.has(node.name),
      node && !state.usedPorts.records.nodes.has(node.name),
      node && !node.internalIPs.includes(address),
      address !== current,
    ];
    return inOrderOfWeight.map((applies) => (applies ? 1 : 0)).join('');
  };
  return forwarded.filter((address) => isIPv4(address)).sort((a, b) => rank(a).localeCompare(rank(b)))[0];
}
