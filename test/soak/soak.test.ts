import { expect, test } from 'vitest';
import { storm } from './storm.js';

const seeds = (process.env.SOAK_SEEDS ?? '1').split(',').map(Number);
const operations = Number(process.env.SOAK_OPERATIONS ?? 10_000);

test.each(seeds)(`the promises hold through ${operations} operations under faults, with seed %i`, async (seed) => {
  const { violations, ...figures } = await storm({ seed, operations });
  console.log(`seed ${seed}: ${JSON.stringify({ ...figures, violations: violations.length })}`);
  expect(violations.slice(0, 10)).toEqual([]);
  expect(figures.swept).toBe(0);
  expect(figures.handovers).toBeGreaterThan(operations / 100);
});
