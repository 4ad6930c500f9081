import { expect, test } from 'vitest';
import { formatEndpoint, parseEndpoint, parseNodeName, parseSubnet } from '../../cli/tunnel/layout.js';
import { Mapper } from '../../server/node/router/mapper.js';
import { withinCapacity } from '../../server/node/router/wanted.js';
import { plan } from '../../shared/reconcile/plan.js';
import { InputError } from '../../shared/util/errors.js';
import { createLog } from '../../shared/util/log.js';
import { clusterNode, clusterState, HOST, ledgerOf, NOW, stored } from '../support/model.js';
import { numbers } from '../support/services.js';

const GATEWAY = '10.255.254.1';
const NODES = [clusterNode('one', [HOST]), clusterNode('two', ['192.0.2.11'])];
const reporting = (...cidrs) => ({
  networks: cidrs.map((cidr) => ({ cidr, tunnel: cidr.startsWith('10.255') || undefined })),
});
const BOTH = { one: reporting(`${HOST}/24`, '10.255.254.2/24'), two: reporting('192.0.2.11/24', '10.255.254.3/24') };

test.each([
  ["the pod's node's tunnel address", {}, [HOST, '192.0.2.11', '10.255.254.3']],
  ['nothing for a Service that does not ask', { annotations: {} }, [HOST, '192.0.2.11']],
  ['nothing for a namespace that may not', { router: { namespaces: ['games'] } }, [HOST, '192.0.2.11']],
  ["nothing if the router is on the pool's own network", { router: { gateway: '192.0.2.1' } }, [HOST, '192.0.2.11']],
  [
    'nothing for a network that is too wide to believe',
    { reports: { two: reporting('8.8.8.8/0') } },
    [HOST, '192.0.2.11'],
  ],
  [
    "nothing on another pool's address",
    { others: [{ name: 'other', addresses: ['10.255.254.2', '10.255.254.3'] }] },
    [HOST, '192.0.2.11'],
  ],
])(
  'a companion gains %s',
  (_, { annotations = { 'portlease.dev/router': 'true' }, router, reports = BOTH, others = [] }, expected) => {
    const pools = [{ addresses: ['nodes'], router: { namespaces: '*', gateway: GATEWAY, ...router } }, ...others];
    const observed = {
      key: 'ns/me',
      service: stored('me', [25565], { annotations }),
      state: clusterState({ pools, nodes: NODES, reports }),
      forwarders: new Map([['kube-proxy', {}]]),
      podNodes: new Set(['two']),
    };
    const { forward, show } = plan(observed, ledgerOf([]), NOW);
    expect(forward.spec.addresses).toEqual(expected);
    expect(show(expected).join()).not.toContain('10.255');
  },
);

test('a router takes whole requests up to its limit, and keeps the mappings that it has', () => {
  const request = (count, until = 0) => numbers(1, count).map((port) => ({ port, gateway: GATEWAY, until }));
  const [fresh, running, small] = [request(256), request(300, 1), request(212)];
  const { wanted, turnedAway } = withinCapacity([fresh, running, small]);
  expect([wanted.length, turnedAway]).toEqual([512, [fresh[0]]]);
});

test('a mapping is renewed at half its lifetime, and at once after the router restarts', async () => {
  let [now, bootedAt, recorded] = [1_000_000, 0, []];
  const asked = [];
  const router = {
    map: async ({ port }, seconds) => ({
      port,
      seconds,
      wanAddress: '203.0.113.7',
      asked: asked.push((now - 1_000_000) / 1000),
    }),
    epoch: async () => Math.floor((now - bootedAt) / 1000),
  };
  const cluster = {
    now: () => now,
    stillBound: async (mappings) => mappings,
    async save(mappings) {
      recorded = mappings;
    },
  };
  const routers = { discover: async () => 'PCP', isTaken: async () => false, use: (_link, _via, call) => call(router) };
  const mapper = new Mapper(cluster, createLog('error'), routers, () => true);
  const request = {
    holder: 'ns/me',
    pool: 'default',
    gateway: GATEWAY,
    address: HOST,
    ports: [{ port: 1, protocol: 'TCP' }],
  };
  for (let second = 0; second < 140; second++, now += 1000) {
    if (second === 72) bootedAt = now;
    await mapper.step([request], recorded);
  }
  expect(asked).toEqual([0, 60, 75, 135]);
});

test.each([
  ['VPS.Example.org.', 'vps.example.org:51899'],
  [' 203.0.113.7:443 ', '203.0.113.7:443'],
  ['2001:db8::1', '[2001:db8::1]:51899'],
  ['[2001:db8::1]:7', '[2001:db8::1]:7'],
])('the endpoint %j is %s', (text, expected) => {
  expect(formatEndpoint(parseEndpoint(text))).toBe(expected);
});

test.each([
  ...[
    '',
    'vps',
    'a.org:0',
    'a.org:',
    'a.org:1:2',
    'https://a.org',
    'a.org; id',
    '$(id).org',
    'a.org\nPostUp = id',
    '-x.org',
    '1.2.3',
    '192.168.1.1',
    '127.0.0.1',
    'fe80::1%`id`',
  ].map((text) => [parseEndpoint, text]),
  ...[
    '10.0.0.0',
    '10.0.0.1/24',
    '10.0.0.0/8',
    '10.0.0.0/31',
    '8.8.8.0/24',
    'fd00::/64',
    '10.0.0.0/24;id',
    '010.0.0.0/24',
  ].map((text) => [parseSubnet, text]),
  ...['', '../x', 'a b', 'a\nPostUp = id', "a'b", 'a'.repeat(300)].map((text) => [parseNodeName, text]),
])('%o refuses %j', (parse, text) => {
  expect(() => parse(text)).toThrow(InputError);
});
