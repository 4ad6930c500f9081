import { expect, test } from 'vitest';
import { simulate } from '../simulation/simulation.js';

test('the promises hold through simulated operations under faults, and every feature is used', async () => {
  const results = [];
  for (const seed of [1, 2, 3, 4, 5, 6]) results.push(await simulate(seed, 400));
  expect(results.flatMap(({ violations }) => violations)).toEqual([]);
  for (const count of [
    'handovers',
    'preferred',
    'mappings',
    'published',
    'distantCompanions',
    'inherited',
    'addedTwins',
    'takenAfterHold',
    'forgotten',
    'restored',
    'named',
    'namesInStatus',
    'movedRanges',
  ])
    expect(Math.max(...results.map((result) => result[count])), count).toBeGreaterThan(0);
});

test('the same seed gives the same history, and another seed another', async () => {
  const digests = [];
  for (const seed of [5, 5, 6]) digests.push((await simulate(seed, 200)).digest);
  expect(digests[1]).toBe(digests[0]);
  expect(digests[2]).not.toBe(digests[0]);
});
