import '../../features/index.js';
import { deepEqual } from 'node:assert/strict';
import { leftoversOf } from '../../features/other-lbs/leftovers.js';
import { reviewRequest } from '../../features/other-lbs/who-serves.js';
import { whoServes } from '../../shared/allocator/who-serves.js';
import { blockIndex } from '../../shared/ledger/format.js';
import { Block } from '../../shared/ledger/snapshot.js';
import { blockIn, dataFor } from '../../shared/ledger/store.js';
import { ON_SOME_NODES, versionOf } from '../../shared/model/lease.js';
import { plan } from '../../shared/reconcile/plan.js';
import { clusterNode, clusterState, HOST, ledgerOf, NOW, stored } from '../support/model.js';

// The races beside ServiceLB that few seeds reach, each at the moment that decides it.

const podOf = (name, port, rest = {}) => ({
  kind: 'pod',
  name: `kube-system/svclb-${name}`,
  node: 'node',
  labels: { 'svccontroller.k3s.cattle.io/svcname': name, 'svccontroller.k3s.cattle.io/svcnamespace': 'ns' },
  ports: [{ port, protocol: 'TCP' }],
  ...rest,
});
const stateWith = (users, others = []) =>
  clusterState({ defaultClass: 'conflicts', nodes: [clusterNode('node', [HOST])], users, others });
const planned = (service, users, leases, marks) =>
  plan({ key: 'ns/me', service, state: stateWith(users), forwarders: new Map() }, ledgerOf(leases), NOW, marks);

const SHOP = { selector: { app: 'shop' } };
const KEPT_FROM_SERVICELB = { 'svccontroller.k3s.cattle.io/priorityclassname': 'served-by-portlease' };
const LBPOOL = 'svccontroller.k3s.cattle.io/lbpool';

function unstored(...args) {
  const service = stored(...args);
  service.metadata.uid = undefined;
  return service;
}

/** The successor that `me` becomes for the Service `old`, whose lease on 8096 is in this state. */
function successorOfOld(state) {
  const request = { service: unstored('me', [8096], SHOP) };
  const cluster = stateWith([], [stored('old', [8096], SHOP)]);
  const { decision } = reviewRequest(request, cluster, ledgerOf([`8096 old 8096 ${state}`]), NOW);
  return decision.pendingPorts.successorMarks[0]?.successor;
}

function changed(leases, port, change) {
  leases.apply([{ put: { ...leases.at('default', port, 'TCP'), ...change } }]);
  return leases;
}

export const CASES = {
  "a Service that is created again stays ServiceLB's, though an earlier holder's pod left its port just now"() {
    const again = stored('me', [8096]);
    again.metadata.uid = 'new';
    const state = stateWith([podOf('earlier', 8096, { goneAt: NOW - 5000 })]);
    const leases = ledgerOf(['8096 me 8096 foreign']);
    deepEqual(reviewRequest({ service: unstored('me', [8096]) }, state, leases, NOW).ownership, 'foreign');
    deepEqual(whoServes(again, state, leases, NOW).ownership, 'foreign');
  },

  "a Service that adds a taken port stays ServiceLB's, though its leases are still those of a deleted namesake"() {
    const [old, service] = [stored('me', [8096]), stored('me', [8096, 3000])];
    for (const { metadata } of [old, service]) metadata.uid = 'new';
    const leases = ledgerOf(['8096 me 8096 foreign', '3000 other']);
    const { ownership, opening } = reviewRequest({ service, old }, stateWith([]), leases, NOW);
    deepEqual([ownership, opening?.decision.refusal.code], ['foreign', 'other-lb-moves-no-port']);
  },

  "a Service stays portlease's when kubectl replace drops its annotations, and ServiceLB moves in"() {
    const replaced = stored('me', [8096], { shows: [], writer: 'k3s', ipMode: 'VIP' });
    deepEqual(whoServes(replaced, stateWith([podOf('me', 8096)]), ledgerOf(['8096 me']), NOW).ownership, 'ours');
  },

  "ServiceLB's pod for a Service of portlease's is deleted, also if it has only a port that the Service dropped"() {
    const state = stateWith([podOf('me', 7000), podOf('other', 8096)]);
    deepEqual(leftoversOf(stored('me', [8096]), state).pods, ['svclb-me']);
  },

  "ServiceLB's port is freed only once its Service was found gone after the lease was seen"() {
    const first = planned(undefined, [], ['8096 me 8096 foreign'], new Set());
    deepEqual(first.changes, []);
    const second = planned(undefined, [], ['8096 me 8096 foreign'], new Set(first.ending.map(versionOf)));
    deepEqual(
      second.changes.map(({ put }) => `${put.port} ${put.state}`),
      ['8096 remembered'],
    );
  },

  "a stalled call for a deleted Service of portlease's leaves the port that ServiceLB has for its namesake"() {
    const deleted = stored('me', [22], { annotations: KEPT_FROM_SERVICELB });
    const dropped = ({ changes }) => changes.flatMap(({ drop }) => drop?.port ?? []);
    const first = planned(deleted, [], ['443 me 443 foreign'], new Set());
    deepEqual([first.kind, dropped(first)], ['serve', []]);
    deepEqual(dropped(planned(deleted, [], ['443 me 443 foreign'], new Set(first.ending.map(versionOf)))), [443]);
  },

  "a Service that has just got a port waits a minute for the last holder's pod to let go of it"() {
    const after = (seconds) =>
      planned(stored('me', [8096]), [podOf('earlier', 8096)], [`8096 me 8096 foreign ${seconds}`]);
    deepEqual([after(2).kind, after(2).changes], ['not-ours', []]);
    deepEqual([after(61).kind, after(61).changes.length > 0], ['serve', true]);
  },

  'the reservation of a port that got another number is dropped'() {
    const annotations = { 'portlease.dev/prefer': '80=20000' };
    const { changes } = planned(
      stored('me', [80], { assigned: '80/TCP=20001', annotations }),
      [],
      ['20001 me 80 reserved'],
    );
    deepEqual(
      changes.flatMap(({ drop }) => drop?.port ?? []),
      [20001],
    );
  },

  'a late reconcile of a deleted Service leaves the reservation that its namesake has in another pool'() {
    const service = stored('me', [8096], { assigned: '8096/TCP=8096', annotations: KEPT_FROM_SERVICELB });
    const state = clusterState({ defaultClass: 'conflicts', pools: [{}, { name: 'edge' }] });
    const leases = ledgerOf(['8096 me 8096 reserved', '8096 me 8096 reserved 0 edge']);
    const { changes } = plan({ key: 'ns/me', service, state, forwarders: new Map() }, leases, NOW);
    deepEqual(
      changes.map(({ put }) => `${put?.pool} ${put?.state}`),
      ['default bound'],
    );
  },

  "a Service that is created again stays portlease's while its port is still forwarded"() {
    const review = (state) =>
      reviewRequest({ service: unstored('me', [8096]) }, stateWith([]), ledgerOf([`8096 me 8096 ${state}`]), NOW);
    deepEqual(
      ['bound', 'releasing', 'remembered'].map((state) => review(state).ownership),
      ['ours', 'ours', 'foreign'],
    );
  },

  "a namesake stays portlease's while a moved port is bound for it, though an older foreign lease is still there"() {
    const leases = ledgerOf(['8096 me 8096 foreign', '20000 me 8096']);
    deepEqual(reviewRequest({ service: unstored('me', [8096]) }, stateWith([]), leases, NOW).ownership, 'ours');
  },

  "a Service with a pin is not left to ServiceLB when its type comes back, though the ledger still has ServiceLB's port"() {
    const annotations = { 'portlease.dev/pin': '80=30080' };
    const request = {
      service: stored('me', [8096], { annotations }),
      old: stored('me', [8096], { annotations, type: 'ClusterIP' }),
    };
    deepEqual(reviewRequest(request, stateWith([]), ledgerOf(['8096 me 8096 foreign']), NOW).ownership, 'ours');
  },

  'a Service on a reserved port is not left to ServiceLB when its type comes back, though the ledger still has that port'() {
    const request = { service: stored('me', [22]), old: stored('me', [22], { type: 'ClusterIP' }) };
    deepEqual(reviewRequest(request, stateWith([]), ledgerOf(['22 me 22 foreign']), NOW).ownership, 'ours');
  },

  "a pending Service whose pin is taken is portlease's, and is told about the pin"() {
    const service = stored('me', [80, 8096], { annotations: { 'portlease.dev/pin': '80=20000' } });
    const leases = ledgerOf(['80 first 80 foreign', '8096 me 8096 foreign', '20000 other']);
    const { ownership, decision } = whoServes(service, stateWith([podOf('first', 80)]), leases, NOW);
    deepEqual([ownership, decision?.refusal.code], ['ours', 'pin-unavailable']);
  },

  'a renamed Service is the successor of one that ServiceLB has only just got'() {
    const successor = successorOfOld('reserved');
    deepEqual(successor?.service, 'ns/me');
    const observed = {
      key: 'ns/old',
      service: stored('old', [8096], SHOP),
      state: stateWith([]),
      forwarders: new Map(),
    };
    const { changes } = plan(observed, changed(ledgerOf(['8096 old 8096 reserved']), 8096, { successor }), NOW);
    deepEqual(
      changes.map(({ put }) => [put.state, put.successor]),
      [['foreign', successor]],
    );
  },

  'a port stays due to its successor, though a stalled call notes it again for the Service that is gone'() {
    const successor = successorOfOld('foreign');
    const service = stored('old', [8096], SHOP);
    const observed = { key: 'ns/old', service, state: stateWith([podOf('old', 8096)]), forwarders: new Map() };
    const { changes } = plan(observed, changed(ledgerOf(['8096 old 8096 remembered']), 8096, { successor }), NOW);
    deepEqual(
      changes.map(({ put }) => [put.state, put.successor]),
      [['foreign', successor]],
    );
  },

  'a reservation that gets a successor keeps the lease that it covers, and the ledger stores the successors of both'() {
    const earlier = { service: 'ns/heir', app: 'digest', until: NOW };
    const previous = { ...ledgerOf(['8096 last 8096 remembered']).all()[0], successor: earlier };
    const leases = changed(ledgerOf(['8096 old 8096 reserved']), 8096, { previous });
    const cluster = stateWith([], [stored('old', [8096], SHOP)]);
    const { decision } = reviewRequest({ service: unstored('me', [8096], SHOP) }, cluster, leases, NOW);
    const data = dataFor(decision.pendingPorts.successorMarks);
    const [read] = blockIn({ metadata: {}, data }, new Block('default', blockIndex(8096), [])).leases;
    deepEqual([read.successor?.service, read.previous], ['ns/me', previous]);
  },

  "an inherited port stays due to its successor, who lets go of it at a late sight of the last holder's pod"() {
    const successor = successorOfOld('foreign');
    const service = stored('me', [8096], { ...SHOP, assigned: '8096/TCP=20000', shows: [20000] });
    const observed = { key: 'ns/me', service, state: stateWith([podOf('old', 8096)]), forwarders: new Map() };
    const { releasing } = plan(observed, changed(ledgerOf(['8096 me', '20000 me 8096']), 8096, { successor }), NOW);
    deepEqual(
      releasing.map((lease) => [lease.port, lease.successor]),
      [[8096, successor]],
    );
  },

  "ServiceLB's status gives a Service of portlease's a kept port only if its pod has that port"() {
    const pools = [{ addresses: [HOST], keepFor: { 'ns/keeper': [8443] } }];
    const service = stored('me', [8443], { annotations: KEPT_FROM_SERVICELB, shows: [], writer: 'k3s', ipMode: 'VIP' });
    const outsideWith = (pod) => {
      const state = clusterState({ defaultClass: 'conflicts', pools, users: [pod] });
      return whoServes(service, state, ledgerOf([]), NOW).decision.grants[0].outside;
    };
    deepEqual([podOf('me', 3004), podOf('me', 8443)].map(outsideWith), [20000, 8443]);
  },

  'a Service that ServiceLB has no node for keeps its lease, and can add no reserved port'() {
    const nodes = [clusterNode('node', [HOST], { labels: { 'svccontroller.k3s.cattle.io/enablelb': 'false' } })];
    const state = clusterState({ defaultClass: 'conflicts', nodes });
    const [old, leases] = [stored('me', [8096]), ledgerOf(['8096 me 8096 foreign'])];
    deepEqual(plan({ key: 'ns/me', service: old, state, forwarders: new Map() }, leases, NOW).changes, []);
    const { opening } = reviewRequest({ service: stored('me', [8096, 22]), old }, state, leases, NOW);
    deepEqual(opening.decision.refusal?.conflict.obstacle.code, 'forbidden');
  },

  'a port that is reserved for an lbpool is kept from a Service on those nodes, and not from one on the others'() {
    const inPool = (name) => ({ labels: { [LBPOOL]: name } });
    const nodes = ['a', 'b'].map((name, index) =>
      clusterNode(name, [`192.0.2.${10 + index}`], {
        labels: { [LBPOOL]: name, 'svccontroller.k3s.cattle.io/enablelb': 'true' },
      }),
    );
    const others = [stored('first', [8096], inPool('a'))];
    const state = clusterState({ defaultClass: 'conflicts', pools: [{ addresses: ['nodes'] }], nodes, others });
    const review = (name, options, leases) =>
      reviewRequest({ service: unstored(name, [8096], options) }, state, leases, NOW);
    const { opening } = review('first', inPool('a'), ledgerOf([]));
    deepEqual([opening.pools.length, opening.isOnSomeNodes], [1, true]);
    const leases = changed(ledgerOf(['8096 first 8096 reserved']), 8096, { uid: ON_SOME_NODES });
    deepEqual(
      [{}, inPool('a'), inPool('b')].map((options) => review('me', options, leases).ownership),
      ['ours', 'ours', 'foreign'],
    );
  },

  "a new Service has a deleted namesake's lease checked, which would otherwise end and leave its port to anyone"() {
    const leases = ledgerOf(['8096 me 8096 foreign']);
    const blockersOf = (request) =>
      reviewRequest(request, stateWith([]), leases, NOW).opening.decision.preconditions.blockers;
    deepEqual(blockersOf({ service: unstored('me', [8096]) }), leases.all());
    deepEqual(blockersOf({ service: stored('me', [8096, 3000]), old: stored('me', [8096]) }), []);
  },

  "another's reservation gives way to a Service that ServiceLB already shows, once that has been read again"() {
    const shown = stored('me', [443], { shows: [], writer: 'k3s', ipMode: 'VIP' });
    const leases = ['443 other 443 reserved'];
    const holders = (service, marks) =>
      planned(service, [podOf('me', 443)], leases, marks).changes.map(({ put }) => put.holder);
    const marks = new Set(ledgerOf(leases).all().map(versionOf));
    deepEqual(
      [holders(shown, new Set()), holders(shown, marks), holders(stored('me', [443]), marks)],
      [[], ['ns/me'], []],
    );
  },

  "a deleted Service's port is not forgotten while the config is broken"() {
    const state = { ...clusterState(), configError: new Error('broken') };
    const observed = { key: 'ns/me', service: undefined, state, forwarders: new Map() };
    deepEqual(plan(observed, ledgerOf(['8096 me 8096 foreign']), NOW).changes, []);
  },
};
