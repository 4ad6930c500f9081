import { expect, test } from 'vitest';
import { decide } from '../../shared/allocator/decide.js';
import { clusterState, ledgerOf, NOW, stored } from '../support/model.js';
import { pinned } from '../support/services.js';

const TWO = [{ name: 'games', serviceSelector: { matchLabels: { kind: 'game' } } }, {}];
const inPool = (pool) => ({ annotations: { 'portlease.dev/pool': pool } });

function decision({ ports = [80], leases = [], pools = TWO, ...options }) {
  return decide(stored('me', ports, options), clusterState({ pools }), ledgerOf(leases), NOW);
}

test.each([
  ['the first that admits it', { labels: { kind: 'game' } }, 'games'],
  ['the next if the first does not', {}, 'default'],
  ['the one that it names, in any letter case', { labels: { kind: 'game' }, ...inPool(' Default ') }, 'default'],
  ['the one with its loadBalancerIP', { labels: { kind: 'game' }, loadBalancerIP: '192.0.2.11' }, 'default'],
  ['not one with its loadBalancerIP that does not admit it', { loadBalancerIP: '192.0.2.10' }, 'default'],
  ['the one that it has leases in, whatever its labels', { leases: ['80 me 80 bound 0 games'] }, 'games'],
  ['the one in its status, with no leases', { shows: [80], ip: '192.0.2.10' }, 'games'],
  ['the one that remembers it', { labels: { kind: 'game' }, leases: ['80 me 80 remembered'] }, 'default'],
  ['not one that only its annotation claims', { assigned: '80/TCP=80', pool: 'games' }, 'default'],
])("a Service's pool is %s", (_, given, pool) => {
  expect(decision(given)).toMatchObject({ pool: { name: pool }, grants: [{ outside: 80 }] });
});

test.each([
  [inPool('gmaes'), { code: 'unknown-pool', asked: 'gmaes', known: ['games', 'default'] }],
  [inPool('games'), { code: 'pool-does-not-admit', pool: 'games' }],
  [{ pools: [{ namespaces: ['other'] }] }, { code: 'no-pool' }],
  [{ leases: ['80 me 80 bound 0 old'] }, { code: 'pool-removed', pool: 'old' }],
  [pinned('web'), { code: 'invalid-pin', fault: { code: 'unknown-port' } }],
  [{ ports: Array.from({ length: 2001 }, (_, index) => index + 1) }, { code: 'too-many-ports', count: 2001 }],
  [
    { ports: [53], leases: ['53 a'] },
    { code: 'never-move', conflict: { obstacle: { code: 'leased', lease: { holder: 'ns/a' } } } },
  ],
])('a refusal says why as a value (%#)', (given, refusal) => {
  expect(decision(given).refusal).toMatchObject(refusal);
});

test('a Service that is refused a new port keeps those that it has', () => {
  const { refusal, grants } = decision({ ports: [80, 53], leases: ['20000 me 80', '53 a'] });
  expect([refusal.code, grants]).toEqual(['never-move', [{ port: 80, protocol: 'TCP', outside: 20000 }]]);
});

test.each([
  [{}, ['own-number']],
  [pinned('80=8080'), ['pinned']],
  [{ ports: [8080, 8081], leases: ['8081 a'] }, ['conflict', 'conflict']],
  [{ leases: ['20000 me 80'] }, ['kept']],
  [{ pools: [{ dataPlane: 'rootlesskit' }] }, ['low-port-offset']],
])('each port has a reason for its number: %j', (given, codes) => {
  expect(decision(given).placements.map(({ why }) => why.code)).toEqual(codes);
});

test('what a pool ignores is a caveat, not a refusal', () => {
  const { refusal, caveats } = decision({
    pools: [{ dataPlane: 'svclb' }],
    loadBalancerIP: '192.0.2.99',
    externalTrafficPolicy: 'Local',
  });
  expect([refusal, caveats.map(({ code }) => code)]).toEqual([undefined, ['address-ignored', 'local-policy-ignored']]);
});
