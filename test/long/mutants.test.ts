import { AssertionError } from 'node:assert';
import { expect, test } from 'vitest';
import { bundledSimulation, mutantOf } from '../simulation/mutant.js';
import { numbers } from '../support/services.js';

const UNCONDITIONAL_PUT =
  "api.call('PUT', pathOf('ConfigMap', namespace, name), { ...call, body: { ...body, metadata: { ...body.metadata, resourceVersion: '' } } })";

const BESIDE_SERVICELB = { hasServiceLb: true, nodeCount: 1 };

const UNLEASED = /^(forwarded|shown) without its lease/;

// The search begins at a seed that is known to show it, and goes on in case a change of the code has moved it.
// The last entry, if there is one, fixes parts of the cluster that the seed would draw.
test.each([
  [
    "the ledger's version check",
    4,
    UNLEASED,
    [
      [
        'shared/kube/config-maps.ts',
        "api.replace(pathOf('ConfigMap', namespace, name), body, call)",
        UNCONDITIONAL_PUT,
      ],
    ],
  ],
  [
    'the withdrawal before a release',
    1,
    UNLEASED,
    [['shared/reconcile/forwarding.ts', 'for (const forwarder of desired.withdraw) await forwarder.withdraw();', '']],
  ],
  [
    'the read of the Service after the mark',
    1,
    UNLEASED,
    [['shared/reconcile/reconcile.ts', '!memory.marks.has(mark)', 'false']],
  ],
  [
    'the read of the leases after a helper is created',
    80,
    UNLEASED,
    [['shared/reconcile/forwarding.ts', 'isCurrent(lease, leases)', 'true']],
  ],
  [
    'the check of the mark before a lease is freed',
    2,
    UNLEASED,
    [['shared/reconcile/leases.ts', 'releasing.filter((lease) => isCurrent(lease, leases))', 'releasing']],
  ],
  [
    'the version check of a status or a companion',
    54,
    /^moved/,
    [['shared/kube/api.ts', '...patch.metadata, ...preconditions(seen)', '...patch.metadata']],
  ],
  [
    "the wait for a router's mapping before its lease is freed",
    1,
    /^freed while mapped/,
    [['shared/reconcile/leases.ts', 'until[index] === undefined', 'true']],
  ],
  [
    "the check of the nodes' mappings, for a ledger that has lost a lease",
    42,
    /^open to the Internet/,
    [['shared/allocator/ports-in-use.ts', 'if (forward)', 'if (false)']],
    { dataPlane: 'kube-proxy', holdSeconds: 0 },
  ],
  [
    "the rule that keeps other Services off the router's kept ports",
    11,
    /^kept port mapped for another/,
    [['features/sharing/router-target.ts', 'keeper === key && isOwnNumber ? undefined : keeper', 'undefined']],
    { dataPlane: 'kube-proxy' },
  ],
  [
    'the end of a request to the router',
    6,
    /^public past its time/,
    [
      ['features/sharing/annotations.ts', 'now < until ?', 'true ?'],
      ['features/sharing/routers/mapper.ts', 'cluster.now() < closesAt &&', ''],
    ],
    { dataPlane: 'kube-proxy' },
  ],
  [
    "the record of who has a public port, which another load balancer's Services need",
    12,
    /^public port asked for twice/,
    [['features/sharing/way-in.ts', 'others.has(outsideName(grant)) &&', 'false &&']],
    { dataPlane: 'kube-proxy' },
  ],
  [
    'the move to new inside ports when a list gets shorter',
    1,
    /^flow outlives the list/,
    [['features/sharing/way-in.ts', 'inUse && losesNobody ?', 'inUse ?']],
    { dataPlane: 'kube-proxy' },
  ],
  [
    "the checks that a name is no other Service's",
    39,
    /^name (routed|shown) twice/,
    [
      [
        'features/host-names/pick.ts',
        "if (holder) return { code: 'name-taken', name, holder };",
        'if (holder) return undefined;',
      ],
      ['shared/records/dns-names.ts', 'owners.every((entry) => entry.holder === holder)', 'true'],
    ],
    { hasIngress: true, dataPlane: 'kube-proxy' },
  ],
  [
    'the end of a name when source ranges are added',
    5,
    /^leaked route/,
    [['features/host-names/choose.ts', 'if (sourceRangesOf(service).length > 0)', 'if (false)']],
    { hasIngress: true, dataPlane: 'kube-proxy' },
  ],
  [
    "the hold of a freed port for its last holder's namespace",
    1,
    /^taken under holdFor/,
    [['shared/allocator/hand-over/turn.ts', 'if (last && now < until)', 'if (false)']],
    { holdSeconds: 20 },
  ],
  [
    'the rule that a waiting Service steps aside only in a ring',
    4,
    /^moved/,
    [['shared/model/waiters.ts', 'if (!closes) continue;', 'if (!closes) return true;']],
  ],
  [
    'the five minutes in which one Service may replace another',
    12,
    /^moved/,
    [['shared/allocator/hand-over/replacement.ts', 'REPLACEMENT_MS = 300_000', 'REPLACEMENT_MS = 300_000_000']],
  ],
  [
    'the check that a replacement lets in the same clients',
    7,
    /^moved/,
    [['shared/allocator/hand-over/replacement.ts', 'sourceRangesOf(service).map(canonicalRange)', '[]']],
  ],
  [
    'the rank of what a Service had over keeping its ports together',
    16,
    /^not given back/,
    [
      [
        'shared/allocator/rules/usual.ts',
        'outside - port.port, grantOf(port, outside));',
        'outside - port.port, grantOf(port, outside));\n  if (byShift.size > 1) return undefined;',
      ],
    ],
  ],
  [
    "the API server's clock for stored times",
    1,
    /^freed while mapped/,
    [['shared/kube/api.ts', 'this.transport.serverClock.now()', 'this.clock.date()']],
    { dataPlane: 'kube-proxy', hasServiceLb: false },
  ],
  [
    "the allocator's say in what ServiceLB gets",
    103,
    /^not given back/,
    [['features/other-lbs/who-serves.ts', 'isOnOwnNumbers(there) && ', '']],
    BESIDE_SERVICELB,
  ],
  [
    'the rule that ServiceLB gets no Service with a pin or a range',
    2,
    /^left to ServiceLB with a wish/,
    [['features/other-lbs/who-serves.ts', 'couldServe = !asksBeyondServiceLb(service)', 'couldServe = true']],
    BESIDE_SERVICELB,
  ],
  [
    "the review of a port that ServiceLB's Service adds",
    1,
    /^(reserved|kept) port given to ServiceLB/,
    [['features/other-lbs/who-serves.ts', 'decideHostPorts(service, added,', 'decideHostPorts(service, [],']],
    BESIDE_SERVICELB,
  ],
  [
    'the reservation of the ports that ServiceLB is about to open',
    4,
    /^(port of ServiceLB taken|leased port given|taken from ServiceLB)/,
    [['features/other-lbs/who-serves.ts', 'pools: poolsReachedBy(service, state),', 'pools: [],']],
    BESIDE_SERVICELB,
  ],
  [
    "the rule that a Service stays ServiceLB's while its status is empty",
    3,
    /^taken from ServiceLB/,
    [['features/other-lbs/standing.ts', 'isNoted || wasLeftByAdmission || hasPod ?', 'false ?']],
    BESIDE_SERVICELB,
  ],
  [
    'the rule that portlease serves a Service whose host port a pod has',
    32,
    /^left pending/,
    [['features/other-lbs/service-lb.ts', '!hasPodOnPort(service, port, state) &&', 'false &&']],
    BESIDE_SERVICELB,
  ],
  [
    "the passing on of ServiceLB's ports to a renamed Service",
    11,
    /^not passed on/,
    [
      ['shared/allocator/siblings.ts', 'isInUse(lease) && this.holderOf', "lease.state === 'bound' && this.holderOf"],
      ['shared/allocator/siblings.ts', 'assignedTo(other).length === 0 &&', 'false &&'],
    ],
    BESIDE_SERVICELB,
  ],
  [
    "the deletion of ServiceLB's pods for a Service of portlease's",
    25,
    /^pod of ServiceLB stays/,
    [['features/other-lbs/leftovers.ts', 'pods.length === 0 ||', 'true ||']],
    { hasServiceLb: true, nodeCount: 3 },
  ],
  [
    "the rule that a pool's nodes follow enablelb",
    1,
    /^forwarded on a node that is left out/,
    [['shared/addresses/addresses.ts', 'NODE_RULES.map(', '[].map(']],
    { hasServiceLb: true, nodeCount: 2, enablelb: 1, relabelsNodes: false },
  ],
  [
    'the rule that two Services in different lbpools can have one port',
    3,
    /^needlessly taken/,
    [['features/other-lbs/who-serves.ts', 'if (!isOnSomeNodes(service, state)) return state;', 'return state;']],
    { hasServiceLb: true, nodeCount: 2, enablelb: 2, relabelsNodes: false },
  ],
])('the simulation fails without %s', async (_, firstSeed, expected, edits, layout = {}) => {
  const { simulate } = await mutantOf('test/simulation/simulation.ts', edits);
  for (const seed of numbers(firstSeed, 150)) {
    const { violations } = await simulate(seed, 500, { layout });
    expect(violations.join()).not.toContain('crash');
    if (!violations.some((violation) => expected.test(violation))) continue;
    // With the check in place, the same seed passes.
    const unchanged = await bundledSimulation();
    return expect((await unchanged.simulate(seed, 500, { layout })).violations).toEqual([]);
  }
  expect.fail('no seed showed it');
});

test('a scripted case fails without the rank of a shown port over its lease', async () => {
  const { CASES } = await mutantOf('test/simulation/stalled-call-cases.ts', [
    ['shared/allocator/availability.ts', 'confirmed.get(portName(lease)) ?? lease.servicePort', 'lease.servicePort'],
  ]);
  expect(Object.values(CASES)[0]).toThrow(AssertionError);
});
