import { expect, test } from 'vitest';
import { openAddresses, shownAddresses } from '../../shared/addresses/shown-addresses.js';
import { decide } from '../../shared/allocator/decide.js';
import { parseConfig } from '../../shared/config/parse.js';
import { canonicalRange } from '../../shared/util/ip.js';
import { clusterNode, clusterState, ledgerOf, NOW, stored } from '../support/model.js';

const [ONE, TWO, PUBLIC] = ['192.0.2.1', '192.0.2.2', '198.51.100.1'];
const EXCLUDED = { labels: { 'node.kubernetes.io/exclude-from-external-load-balancers': '' } };
const DOWN = { ready: false };
const EXTERNAL = { externalIPs: [PUBLIC] };

function addresses({ pool = {}, one = {}, two = {}, pods = undefined, before = undefined }) {
  const state = clusterState({
    pools: [{ addresses: ['nodes'], ...pool }],
    nodes: [clusterNode('one', [ONE], one), clusterNode('two', [TWO], two)],
  });
  const [configured] = state.config.pools;
  const service = stored('me', [80], { ipFamilies: ['IPv4', 'IPv6'], ...(before && { shows: [80], ip: before }) });
  const forwarded = openAddresses(service, configured, state, pods && new Set(pods));
  return { forwarded, shown: shownAddresses(service, configured, forwarded, state, pods && new Set(pods)) };
}

test.each([
  ['all Ready nodes', {}, [ONE, TWO]],
  ['no NotReady node', { one: DOWN }, [TWO]],
  ['only nodes with a pod, under Local', { pods: ['two'] }, [TWO]],

  ['what was shown, if no node is Ready', { one: DOWN, two: DOWN, before: TWO }, [TWO]],
  ['what was shown, if no pod is ready', { pods: [], before: TWO }, [TWO]],
  ['everything at first, if no pod is ready', { pods: [] }, [ONE, TWO]],
  ['an excluded node that answers, before one that does not', { one: EXCLUDED, pods: ['one'], before: TWO }, [ONE]],
  ['no ExternalIP under nodes', { one: EXTERNAL }, [ONE, TWO]],
  ['InternalIPs under external-nodes, if there is no other', { pool: { addresses: ['external-nodes'] } }, [ONE, TWO]],
  [
    'its public addresses',
    { pool: { publicAddresses: ['Home.Example.org.', PUBLIC, '2001:db8::9'] } },
    ['home.example.org', PUBLIC],
  ],
  ['every node under status-only', { pool: { dataPlane: 'status-only' }, one: DOWN, pods: [] }, [ONE, TWO]],
])('both nodes forward, and the status shows %s', (_, given, shown) => {
  expect(addresses(given)).toEqual({ forwarded: [ONE, TWO], shown });
});

test.each([
  ['an excluded node', { two: EXCLUDED }, [ONE], [ONE]],
  ['an excluded node and no ready pod', { two: EXCLUDED, pods: [] }, [ONE], [ONE]],
  [
    'an excluded node that has the ExternalIP',
    { pool: { addresses: ['external-nodes'] }, one: { ...EXCLUDED, ...EXTERNAL } },
    [TWO],
    [TWO],
  ],
  ['an excluded node under status-only', { pool: { dataPlane: 'status-only' }, two: EXCLUDED }, [ONE], [ONE]],
  ['all nodes excluded', { one: EXCLUDED, two: EXCLUDED, before: TWO }, [TWO], [TWO]],
  ['a selected node', { pool: { nodeSelector: { lb: 'yes' } }, two: { labels: { lb: 'yes' } } }, [TWO], [TWO]],
  ['no selected node', { pool: { nodeSelector: { lb: 'yes' } } }, [], []],
  ['external-nodes', { pool: { addresses: ['external-nodes'] }, one: EXTERNAL }, [ONE, PUBLIC, TWO], [PUBLIC]],
  [
    'external-nodes and an IP',
    { pool: { addresses: ['external-nodes', '192.0.2.9'] }, one: EXTERNAL },
    [ONE, PUBLIC, TWO, '192.0.2.9'],
    [PUBLIC, '192.0.2.9'],
  ],
  [
    'an address that no node reports',
    { pool: { addresses: ['192.0.2.9'] }, one: DOWN, pods: ['two'] },
    ['192.0.2.9'],
    ['192.0.2.9'],
  ],
  [
    'ipFamily',
    { pool: { ipFamily: 'IPv6' }, one: { internalIPs: [ONE, '2001:db8::1'] } },
    ['2001:db8::1'],
    ['2001:db8::1'],
  ],
  ['addressesFor', { pool: { publicAddresses: [PUBLIC], addressesFor: { 'ns/me': [TWO] } } }, [TWO], [TWO]],
])('with %s', (_, given, forwarded, shown) => {
  expect(addresses(given)).toEqual({ forwarded, shown });
});

const DUAL = [clusterNode('one', [ONE, '2001:db8::1'])];
const BY_FAMILY = ['IPv4', 'IPv6'].map((ipFamily) => ({
  name: ipFamily.toLowerCase(),
  addresses: ['nodes'],
  ipFamily,
}));

test.each([
  ['its family', { ipFamilies: ['IPv6'] }, {}, [], 'ipv6'],
  ["the cluster's family, if it names none", {}, { defaultFamily: 'IPv6' }, [], 'ipv6'],
  ['its leases, whatever its family', { ipFamilies: ['IPv6'] }, {}, ['53 me 53 bound 0 ipv4'], 'ipv4'],
])('a pool is chosen by %s', (_, options, network, leases, pool) => {
  const state = clusterState({ pools: BY_FAMILY, nodes: DUAL, network });
  expect(decide(stored('me', [53], options), state, ledgerOf(leases), NOW).pool.name).toBe(pool);
});

test.each([
  ['metallb.io/loadBalancerIPs', '192.0.2.11'],
  ['metallb.universe.tf/loadBalancerIPs', ' 2001:db8::5 , 192.0.2.11'],
  ['metallb.io/address-pool', 'Second'],
  ['kube-vip.io/loadbalancerIPs', '192.0.2.11'],
  ['lbipam.cilium.io/ips', '192.0.2.11'],
])('%s picks the pool of a new Service, and only warns one that has leases', (key, value) => {
  const state = clusterState({ pools: [{}, { name: 'second' }] });
  const decision = (leases) =>
    decide(stored('me', [80], { annotations: { [key]: value } }), state, ledgerOf(leases), NOW);
  expect(decision([])).toMatchObject({ pool: { name: 'second' }, caveats: [] });
  expect(decision(['80 me'])).toMatchObject({ pool: { name: 'default' }, caveats: [{ annotation: key }] });
});

test.each([
  ['pools:\n  - publicAddresses: [a.example.org]\n    dataPlane: status-only', 'the status is what forwards'],
  ['pools:\n  - publicAddresses: ["https://a.example.org"]', 'is not an IP address or a host name'],
  ['pools:\n  - publicAddresses: [192.0.2.256]', 'is not an IP address or a host name'],
  ['pools:\n  - addresses: [externalNodes]', 'Did you mean external-nodes?'],
  ['pools:\n  - ipFamily: ipv4', 'Did you mean IPv4?'],
  ['pools:\n  - name: a\n  - addresses: [external-nodes]', 'pool a has external-nodes too'],
  ['pools:\n  - { name: a, ipFamily: IPv4 }\n  - name: b', 'or its own ipFamily'],
])('the config %j is refused', (text, message) => {
  expect(() => parseConfig(text)).toThrow(message);
});

test.each([
  ['192.0.2.5/24', '192.0.2.0/24'],
  ['192.000.002.010/32', '192.0.2.10/32'],
  ['2001:DB8:0::5/64', '2001:db8::/64'],
  ['0.0.0.0/0', '0.0.0.0/0'],
])('the source range %s is %s', (range, canonical) => {
  expect(canonicalRange(range)).toBe(canonical);
});
