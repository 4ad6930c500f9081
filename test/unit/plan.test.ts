import { describe, expect, test } from 'vitest';
import { plan } from '../../shared/reconcile/plan.js';
import { statusPatch } from '../../shared/reconcile/status-patch.js';
import { clusterState, HOST, ledgerOf, NOW, stored } from '../support/model.js';

const me = (ports = [80], options = {}) => stored('me', ports, options);
const SERVED = { assigned: '80/TCP=80', shows: [80] };
const THEIRS = { shows: [], writer: 'k3s', ipMode: 'VIP' };

const observedIn = ({ service, leases: _, ...config }) => ({
  key: 'ns/me',
  service,
  state: clusterState(config),
  forwarders: new Map(),
});

const planned = (given) => plan(observedIn(given), ledgerOf(given.leases ?? []), NOW);

describe('the lease plan', () => {
  test.each([
    ['binds a new port', { service: me() }, ['bound 80']],
    ['binds its reservation', { service: me(), leases: ['20000 me 80 reserved'] }, ['bound 20000']],
    ['changes nothing for a bound port', { service: me(), leases: ['80 me'] }, []],
    ['only reserves new ports that span blocks', { service: me([80, 443]) }, ['reserved 80', 'reserved 443']],
    ['marks the lease of a removed port', { service: me(), leases: ['80 me', '81 me'] }, ['releasing 81']],
    ['marks the leases of a deleted Service', { leases: ['80 me', '81 a'] }, ['releasing 80']],
    [
      'marks those of a ClusterIP Service',
      { service: me([80], { type: 'ClusterIP' }), leases: ['80 me'] },
      ['releasing 80'],
    ],
    ["leaves a deleted Service's reservation to expire", { leases: ['80 me 80 reserved'] }, []],
    [
      'drops the reservation of a port that got another number, and none of a request under way',
      {
        service: me([80], { assigned: '80/TCP=20001', annotations: { 'portlease.dev/prefer': '80=20000' } }),
        leases: ['20001 me 80 reserved', '20002 me 81 reserved'],
      },
      ['bound 20000', 'dropped 20001'],
    ],
    ['binds a marked lease again', { service: me(), leases: ['80 me 80 releasing'] }, ['bound 80']],
    ["records another load balancer's port", { service: me([80], THEIRS) }, ['foreign 80']],
    ['records none on another address', { service: me([80], { ...THEIRS, ip: '192.0.2.99' }) }, []],
    ['does not record one over a lease', { service: me([80], THEIRS), leases: ['80 a'] }, []],
    ['drops that record with its Service', { leases: ['80 me 80 foreign'] }, ['dropped 80']],
    [
      "binds only reservations in an agent's pool",
      { service: me([80, 90]), leases: ['80 me 80 reserved'], pools: [{ dataPlane: 'proxy' }] },
      ['bound 80'],
    ],
    ['leaves the leases of a removed pool', { service: me(), leases: ['80 me 80 bound 0 old'] }, []],
  ])('%s', (_, given, changes) => {
    expect(
      planned(given).changes.map(({ put, drop }) => (put ? `${put.state} ${put.port}` : `dropped ${drop.port}`)),
    ).toEqual(changes);
  });

  test('gives a re-created Service the lease under its new uid, as a later version', () => {
    const service = me();
    service.metadata.uid = 'second';
    expect(planned({ service, leases: ['80 me'] }).bound).toMatchObject([{ port: 80, uid: 'second', since: NOW + 1 }]);
  });

  test('keeps an existing mark as it is, so that the release can finish', () => {
    expect(planned({ leases: ['80 me 80 releasing 9'] })).toMatchObject({
      changes: [],
      releasing: [{ since: NOW - 9000 }],
    });
  });
});

describe('the status patch', () => {
  const patchFor = (given, forwarding) => statusPatch(observedIn(given), planned(given), forwarding, NOW);
  const ingressFor = (...args) => patchFor(...args).status.loadBalancer.ingress;
  const FORWARDED = { addresses: [HOST] };
  const tcp = (port) => ({ port, protocol: 'TCP' });

  test('shows the outside ports in the order of the spec, with both annotations', () => {
    expect(patchFor({ service: me([90, 80]), leases: ['80 a', '90 me'] }, FORWARDED)).toEqual({
      metadata: {
        annotations: {
          'portlease.dev/assigned-ports': '90/TCP=90,80/TCP=20000',
          'portlease.dev/assigned-pool': 'default',
        },
      },
      status: { loadBalancer: { ingress: [{ ip: HOST, ipMode: 'Proxy', ports: [tcp(90), tcp(20000)] }] } },
    });
  });

  test.each([
    ['a Service that is up to date', { service: me([80], SERVED), leases: ['80 me'] }, FORWARDED],
    ["another load balancer's Service", { service: me([80], THEIRS) }, undefined],
    ['a ClusterIP Service that was never served', { service: me([80], { type: 'ClusterIP' }) }, undefined],
  ])('is empty for %s', (_, given, forwarding) => {
    expect(patchFor(given, forwarding)).toBeUndefined();
  });

  test('holds the VIP itself where ports cannot move', () => {
    expect(ingressFor({ service: me(), pools: [{ dataPlane: 'status-only' }] }, FORWARDED)[0].ipMode).toBe('VIP');
  });

  test('takes the address away when nothing is forwarded, and keeps the annotation', () => {
    expect(patchFor({ service: me([80], SERVED), leases: ['80 me'] }, undefined)).toMatchObject({
      metadata: { annotations: { 'portlease.dev/assigned-ports': '80/TCP=80' } },
      status: { loadBalancer: { ingress: null } },
    });
  });

  test('marks a shown port that the host refuses, and leaves out a new one', () => {
    const hostRefused = new Map(['80/TCP', '90/TCP'].map((port) => [port, { code: 'host-port-in-use' }]));
    const [{ ports }] = ingressFor(
      { service: me([80, 90], SERVED), leases: ['80 me', '90 me'] },
      { ...FORWARDED, hostRefused },
    );
    expect(ports).toEqual([{ ...tcp(80), error: 'portlease.dev/PortUnavailable' }]);
  });

  test("leaves another load balancer's status until there is one to replace it", () => {
    const given = { service: me([80], THEIRS), takeOver: true };
    expect(patchFor(given, undefined).status).toBeUndefined();
    expect(ingressFor(given, FORWARDED)[0].ipMode).toBe('Proxy');
  });

  test('removes the annotations from a Service that changed type', () => {
    const { metadata } = patchFor({ service: me([80], { assigned: '80/TCP=80', type: 'ClusterIP' }) }, undefined);
    expect(Object.values(metadata.annotations)).toEqual([null, null]);
  });
});

test.each([
  ['a pin', { 'portlease.dev/pin': '81=80' }],
  ['a preference', { 'portlease.dev/prefer': '81=80' }],
  ['two pins', { 'portlease.dev/pin': '81=80, 82=81' }],
  ['a pin into its range', { 'portlease.dev/pin': '81=7000' }],
])('a port that must give way to %s of its own Service is moved once, and not at each attempt', (_, annotations) => {
  const range = { 'portlease.dev/port-range': '7000-7001/TCP', 'portlease.dev/same-port': '7000-7001' };
  const service = me([80, 81, 82], {
    assigned: '80/TCP=80,81/TCP=81,82/TCP=82',
    shows: [80, 81, 82],
    annotations: { ...annotations, ...range, 'portlease.dev/assigned-ranges': '7000-7001/TCP=7000' },
  });
  const leases = ledgerOf(['80 me', '81 me', '82 me', '7000 me', '7001 me']);
  const attempt = () => {
    const { changes, decision } = plan(observedIn({ service }), leases, NOW);
    leases.apply(changes);
    return decision.grants.map(({ outside }) => outside);
  };
  const first = attempt();
  expect(first).toContain(20000);
  expect([attempt(), attempt()]).toEqual([first, first]);
});
