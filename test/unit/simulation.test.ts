import { expect, test } from 'vitest';
import { bundledSimulation } from '../simulation/mutant.js';

const FEATURES = [
  'handovers',
  'preferred',
  'mappings',
  'published',
  'distantCompanions',
  'inherited',
  'returnedApart',
  'addedTwins',
  'takenAfterHold',
  'forgotten',
  'restored',
  'named',
  'namesInStatus',
  'movedRanges',
  'changedPool',
  'shownIPv6',
  'narrowed',
  'copiedEndpoints',
  'forgottenNames',
  'keptMappings',
  'timedOut',
  'sharedForOthers',
  'sharedWithFriends',
  'publicPortHeld',
];

const BESIDE_SERVICELB = [
  'servedBesideServiceLb',
  'leftToServiceLb',
  'grownUnderServiceLb',
  'returnedToServiceLb',
  'returnedToPortlease',
  'renamedBesideServiceLb',
  'apartByLbpool',
  'unreviewed',
];

/** Any change of the code changes each seed's history, so it goes on until it has seen the rare features too. */
async function featuresLeftUnused(features, leastSeeds, operations, layout) {
  const { simulate } = await bundledSimulation();
  let unused = features;
  for (let seed = 1; seed <= leastSeeds || (unused.length > 0 && seed <= 30); seed++) {
    // The rarest of them need host names or IPv6, which few seeds draw by themselves.
    const rare = seed === 1 || seed > leastSeeds ? { hasIngress: true, dualStack: true } : {};
    const result = await simulate(seed, operations, { layout: { ...layout, ...rare } });
    expect(result.violations, `seed ${seed}`).toEqual([]);
    unused = unused.filter((feature) => !(result[feature] > 0));
  }
  return unused;
}

test('the promises hold through simulated operations under faults, and every feature is used', async () => {
  expect(await featuresLeftUnused(FEATURES, 6, 400, { hasServiceLb: false })).toEqual([]);
}, 300_000);

test('they hold beside ServiceLB too, for the Services of both', async () => {
  expect(await featuresLeftUnused(BESIDE_SERVICELB, 3, 250, { hasServiceLb: true })).toEqual([]);
}, 300_000);

test.each(['svclb', 'proxy', 'status-only'])('they hold under the data plane %s too', async (dataPlane) => {
  const { simulate } = await bundledSimulation();
  const result = await simulate(1, 300, { layout: { dataPlane, hasServiceLb: false } });
  expect([result.violations, result.shown > 0]).toEqual([[], true]);
});

test('the same seed gives the same history, and another seed another', async () => {
  const { simulate } = await bundledSimulation();
  const digests = [];
  for (const seed of [5, 5, 6]) digests.push((await simulate(seed, 200)).digest);
  expect(digests[1]).toBe(digests[0]);
  expect(digests[2]).not.toBe(digests[0]);
});
