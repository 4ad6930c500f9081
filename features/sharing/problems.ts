import { PIN } from '../../shared/annotations/names.js';
import type { Explanation, Messages } from '../../shared/messages/explanation.js';
import type { ProblemWords } from '../../shared/messages/problems.js';
import { grantRuns, outsidePorts, runName } from '../../shared/model/port-runs.js';
import type { Grant, Port } from '../../shared/model/ports.js';
import { portName } from '../../shared/model/ports.js';
import { ROUTER, ROUTER_ALLOW } from './annotations.js';
import type { Mapping } from './mapping.js';
import { MAX_MAPPED_PER_ROUTER } from './mapping.js';

export type MappingFailure = NonNullable<Mapping['failure']>;

/** Why a Service that asks to be shared is not, or not in full. */
export type SharingProblem =
  | { code: 'router-not-allowed'; pool: string; namespace: string }
  | { code: 'router-hides-visitors'; dataPlane: string; fixable: boolean }
  | { code: 'router-needs-kube-proxy'; dataPlane: string; hasList: boolean }
  | { code: 'router-no-pool' }
  | { code: 'router-stays-private' }
  | { code: 'router-no-visitors' }
  | { code: 'router-no-room'; pool: string }
  | { code: 'router-port-held'; port: Port; holder: string }
  | { code: 'router-no-address' }
  | { code: 'router-unreported'; address: string }
  | { code: 'router-failed'; port: Port; gateway: string; failure: MappingFailure; isAnothers?: boolean }
  | { code: 'router-full' }
  | { code: 'router-port-kept'; port: Port; keptFor: string; isAnothers?: boolean }
  | { code: 'tunnel-unused'; gateway: string }
  | { code: 'no-tunnel'; gateway: string; node?: string }
  | { code: 'tunnel-not-served' }
  | { code: 'vps-silent'; gateway: string }
  | { code: 'vps-uses-port'; port: Port; isAnothers?: boolean }
  | { code: 'double-nat'; wanAddress: string }
  | { code: 'partly-mapped'; wanAddress: string };

declare module '../../shared/model/problem.js' {
  interface ProblemsBySource {
    sharing: SharingProblem;
  }
}

const DOUBLE_NAT_REMEDY = 'put the outer router in bridge mode, or use a VPS with portlease tunnel up';

const ROUTER_FULL: Explanation = [
  `nothing is mapped, since a router may have ${MAX_MAPPED_PER_ROUTER} mapped ports and these would be more`,
  `name fewer in ${ROUTER}, here or on another Service`,
];

/** How to get the port that is described. A pin does nothing for another load balancer's Service. */
function moveTo(port: string, isAnothers?: boolean): string {
  return isAnothers ? `give the Service ${port}` : `pin ${port} with ${PIN}`;
}

function explainFailure({ code, detail = '' }: MappingFailure, router: string, isAnothers?: boolean): Explanation {
  switch (code) {
    case 'no-gateway':
      return ['the node has no default IPv4 gateway', "set the pool's router.gateway"];
    case 'silent':
      return [
        `${router} answers none of PCP, NAT-PMP and UPnP`,
        "turn one on there, or correct the pool's router.gateway. A router behind a double NAT may answer none",
      ];
    case 'private-wan':
      return [`${router} has no address on the Internet (${detail}), so there is a double NAT`, DOUBLE_NAT_REMEDY];
    case 'fixed-forward':
      return [`${router} has a fixed forward for that port`, 'remove it there, or keep it and set publicAddresses'];
    case 'refused':
      return [`${router} refused it (${detail})`, `allow it there, or ${moveTo('a port above 1023', isAnothers)}`];
    case 'other-port':
      return [
        `${router} granted another port, which was given back`,
        `free or allow this one there, or ${moveTo('another', isAnothers)}`,
      ];
    case 'taken':
      return [`${router} already forwards that port`, `remove that forward, or ${moveTo('another port', isAnothers)}`];
    case 'full':
      return ROUTER_FULL;
    case 'permanent-only':
      return [
        `${router} grants only mappings that never expire`,
        'turn on NAT-PMP or PCP there, or forward the port by hand and set publicAddresses',
      ];
  }
}

const MESSAGES: Messages<SharingProblem> = {
  'router-not-allowed': ({ pool, namespace }) => [
    `pool ${pool} does not let namespace ${namespace} use the router`,
    "add it to the pool's router.namespaces",
  ],
  'router-hides-visitors': ({ dataPlane, fixable }) => [
    `nothing is mapped, since ${dataPlane} would make visitors look like the LAN`,
    fixable ? 'set externalTrafficPolicy: Local' : 'use a kube-proxy pool',
  ],
  'router-needs-kube-proxy': ({ dataPlane, hasList }) => [
    `nothing is mapped, since ${dataPlane} can't ${hasList ? 'keep to a list of visitors' : "share another load balancer's Service"}`,
    'use a kube-proxy pool',
  ],
  'router-no-pool': () => ['nothing is mapped, since no pool admits it', 'let a pool with a router admit it'],
  'router-stays-private': () => ['nothing is mapped, since it must stay private', 'reach it through a VPN'],
  'router-no-visitors': () => [
    `nothing is mapped, since the Service's own source ranges let in nobody on the list of ${ROUTER_ALLOW}`,
    'add them to loadBalancerSourceRanges',
  ],
  'router-no-room': ({ pool }) => [
    `not all is mapped, since each shared port needs a free port in the range of pool ${pool}`,
    'widen that range, or share fewer ports',
  ],
  'router-port-held': ({ port, holder }) => [
    `${portName(port)} is not mapped, since ${holder} has that public port`,
    'stop sharing that Service, or give this one another port',
  ],
  'router-no-address': () => [
    'it has no IPv4 address for the router to forward to',
    'give it and its pool that family',
  ],
  'router-unreported': ({ address }) => [
    'no node reports a mapping on the router',
    `check that portlease node runs on the node that has ${address}`,
  ],
  'router-failed': ({ port, gateway, failure, isAnothers }) => {
    const [cause, remedy] = explainFailure(failure, `the router ${gateway}`, isAnothers);
    return [`${portName(port)} is not mapped, since ${cause}`, remedy];
  },
  'router-full': () => ROUTER_FULL,
  'router-port-kept': ({ port, keptFor, isAnothers }) => [
    `${portName(port)} is not mapped, since router.keepFor keeps that public port for ${keptFor}`,
    moveTo('another port', isAnothers),
  ],
  'tunnel-unused': ({ gateway }) => [
    `the nodes have a tunnel to the VPS ${gateway}, but the pool asks the home router`,
    `set the pool's router.gateway to ${gateway}`,
  ],
  'no-tunnel': ({ gateway, node }) => [
    `${node ? `its pod's node ${node} has no` : 'no node has a'} tunnel or other link to the network of the gateway ${gateway}`,
    "run portlease tunnel up, or correct the pool's router.gateway",
  ],
  'tunnel-not-served': () => [
    "nothing is mapped, since Calico's eBPF mode does not serve the tunnel's interface",
    'turn that mode off and run kube-proxy, or use the home router',
  ],
  'vps-silent': ({ gateway }) => [
    `the VPS ${gateway} does not answer through the tunnel`,
    "open WireGuard's UDP port in the provider's firewall, and see systemctl status portlease-tunnel on the VPS",
  ],
  'vps-uses-port': ({ port, isAnothers }) => [
    `${portName(port)} is not mapped, since the VPS itself uses that port or forwards it elsewhere`,
    `free it there, or ${moveTo('another port', isAnothers)}`,
  ],
  'double-nat': ({ wanAddress }) => [
    `the router's WAN address ${wanAddress} is not on the Internet, so there is a double NAT`,
    DOUBLE_NAT_REMEDY,
  ],
  'partly-mapped': ({ wanAddress }) => [
    `only some of its ports are mapped on ${wanAddress}, so its status shows the usual addresses`,
    'to show that one, give the mapped ports a Service of their own',
  ],
};

export const sharingProblems: ProblemWords<SharingProblem> = {
  messages: MESSAGES,
  eventOf(problem) {
    if (problem.code === 'partly-mapped') return { reason: 'PartlyMapped', type: 'Normal' };
    const isBehindNat = problem.code === 'router-failed' && problem.failure.code === 'private-wan';
    return { reason: isBehindNat || problem.code === 'double-nat' ? 'DoubleNAT' : 'NotMapped', type: 'Warning' };
  },
};

/** For ports that have just been opened to the Internet. `outside` is the public number. */
export function describeNewlyPublic(ports: Grant[], allow?: string[]): string {
  const named = grantRuns(ports).map((run) =>
    run[0].port === run[0].outside ? runName(run) : `${runName(run)} (as ${outsidePorts(run)})`,
  );
  if (allow) return `those on the list of ${ROUTER_ALLOW} get to reach ${named.join(', ')} from the Internet`;
  return `the Internet gets to reach ${named.join(', ')}: ${ROUTER} should list only what is public`;
}
