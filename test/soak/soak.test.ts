import { mkdtempSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { storm } from './storm.js';

const seeds = (process.env.SOAK_SEEDS ?? '1').split(',').map(Number);
const operations = Number(process.env.SOAK_OPERATIONS ?? 10_000);

test.each(seeds)(`the promises hold through ${operations} operations under faults, with seed %i`, async (seed) => {
  const { violations, history, ...figures } = await storm({ seed, operations });
  console.log(`seed ${seed}: ${JSON.stringify({ ...figures, violations: violations.length })}`);
  if (violations.length > 0) {
    // The same seed will not interleave the same way again, so this history is the only evidence.
    const file = join(mkdtempSync(join(tmpdir(), 'portlease-soak-')), `seed-${seed}.jsonl`);
    writeFileSync(file, history.map((change) => `${JSON.stringify(change)}\n`).join(''));
    console.log(`seed ${seed}: ${violations[0]}. The whole history is in ${file}`);
  }
  expect(violations.slice(0, 10)).toEqual([]);
  expect(figures.swept).toBe(0);
  expect(figures.handovers).toBeGreaterThan(operations / 100);
});
