import { expect, test, vi } from 'vitest';
import { storm } from '../soak/storm.js';

vi.setConfig({ testTimeout: 600_000 });

test('the promises hold through a short storm of faults', async () => {
  const result = await storm({ seed: 1, operations: 600, restartEvery: 300 });
  expect(result).toMatchObject({ violations: [], swept: 0, restarts: 1 });
  expect(result.handovers).toBeGreaterThan(5);
});
