import { AssertionError } from 'node:assert';
import { expect, test } from 'vitest';
import { mutantOf } from '../simulation/mutant.js';

test.each([
  [
    "the rule that a gone pod of ServiceLB's comes back only for another Service",
    'a Service that is created again',
    ['shared/allocator/ports-in-use.ts', ' && lease.holder !== asker', ''],
  ],
  [
    "the rule that a deleted namesake's lease stands for a reservation",
    'a Service that adds a taken port',
    ['features/other-lbs/standing.ts', "['reserved', 'foreign']", "['reserved']"],
  ],
  [
    "the rule that a bound lease keeps a Service portlease's",
    "a Service stays portlease's",
    ['features/other-lbs/standing.ts', "lease.state === 'bound' && lease.uid === uid", 'false'],
  ],
  [
    "the search for ServiceLB's pods by their Service alone",
    "ServiceLB's pod for",
    [
      'features/other-lbs/leftovers.ts',
      '(state.usedPorts.scan?.users ?? [])',
      'service.spec.ports.flatMap((port) => state.usedPorts.at(port)).map(({ user }) => user)',
    ],
  ],
  [
    "the second read before ServiceLB's port is freed",
    "ServiceLB's port is freed",
    ['shared/reconcile/lease-plan.ts', 'this.marks?.has(versionOf(lease)) === false', 'false'],
  ],
  [
    "the second read before a Service of portlease's drops a lease of ServiceLB's",
    'a stalled call for a deleted Service',
    [
      'shared/reconcile/lease-plan.ts',
      'this.endAfterSecondRead(lease, config, { drop: lease });',
      'this.changes.push({ drop: lease });',
    ],
  ],
  [
    "the wait for the last holder's pod",
    'a Service that has just got a port',
    ['features/other-lbs/service-lb.ts', 'now < lease.since + COME_BACK_MS', 'false'],
  ],
  [
    'the end of an unused reservation',
    'the reservation of a port',
    ['shared/reconcile/plan.ts', 'draft.dropUnusedReservations(service, bound);', ''],
  ],
  [
    'the rule that no port answers for a new LoadBalancer',
    'a Service on a reserved port',
    ['features/other-lbs/who-serves.ts', '!isNew && refusalOfAddedPorts', 'refusalOfAddedPorts'],
  ],
  [
    'the rule that ServiceLB keeps no pending Service with a pin',
    'a pending Service whose pin is taken',
    ['features/other-lbs/who-serves.ts', 'couldServe && !isNew', '!isNew'],
  ],
  [
    'the successor of a reservation',
    'a renamed Service is the successor',
    ['shared/allocator/siblings.ts', 'assignedTo(other).length === 0 &&', 'false &&'],
  ],
  [
    "the ledger's own key for the successors of reservations",
    'a reservation that gets a successor',
    ['shared/ledger/store.ts', "lease.state === 'reserved' ? ofReservations : successors", 'successors'],
  ],
  [
    'the successor of a port that a stalled call notes again',
    'a port stays due to its successor',
    ['shared/reconcile/lease-plan.ts', 'there?.uid === this.uid', 'false'],
  ],
  [
    'the successor of an inherited port that is let go',
    'an inherited port stays due',
    ['shared/reconcile/lease-plan.ts', 'due.has(portName(lease))', 'false'],
  ],
  [
    "the check of ServiceLB's status against its pods",
    "ServiceLB's status gives",
    ['shared/allocator/decide.ts', 'hasPodOnPort(service, outsideOf(grant), state)', 'true'],
  ],
  [
    'the rule that a Service with no node may get any',
    'a Service that ServiceLB has no node for',
    ['features/other-lbs/service-lb.ts', 'if (nodes.length === 0) return config.pools;', ''],
  ],
  [
    'the mark on a reservation for some nodes',
    'a port that is reserved for an lbpool',
    ['shared/allocator/decide.ts', 'lease.uid === ON_SOME_NODES', 'false'],
  ],
  [
    'the care for a reservation in another pool',
    'a late reconcile',
    [
      'shared/reconcile/lease-plan.ts',
      ' && !kept.has(portName(each))',
      ' && !bound.some((lease) => slotOf(lease) === slotOf(each))',
    ],
  ],
  [
    'the rule that ServiceLB gets no port that is still forwarded',
    "a Service that is created again stays portlease's",
    ['features/other-lbs/who-serves.ts', 'isNew && isForwardedForNamesake(service, leases)', 'false'],
  ],
  [
    'the rule that ServiceLB gets no port that is forwarded on another number',
    "a namesake stays portlease's",
    ['features/other-lbs/who-serves.ts', ' || asked.has(portName(grantIn(lease)))', ''],
  ],
  [
    "the check of a deleted namesake's lease",
    'a new Service has a deleted namesake',
    ['features/other-lbs/who-serves.ts', ', ...ofNamesake]', ']'],
  ],
  [
    'the rule that a reservation gives way to a port that answers',
    "another's reservation gives way",
    ['shared/reconcile/lease-plan.ts', "else if (held.state === 'reserved')", 'else if (false)'],
  ],
  [
    'the wait for a config that says whether to remember',
    "a deleted Service's port is not forgotten",
    ['shared/reconcile/lease-plan.ts', 'if (configError) return;', ''],
  ],
])('a case beside ServiceLB fails without %s', async (_, beginning, edit) => {
  const { CASES } = await mutantOf('test/simulation/service-lb-cases.ts', [edit]);
  const name = Object.keys(CASES).find((each) => each.startsWith(beginning));
  expect(CASES[name]).toThrow(AssertionError);
});
