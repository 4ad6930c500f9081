import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { build } from 'esbuild';
import { expect, onTestFinished, test } from 'vitest';
import { simulate as unchanged } from '../simulation/simulation.js';
import { ROOT } from '../support/processes.js';
import { numbers } from '../support/services.js';

/** The simulation, with one piece of one source file replaced. */
async function simulationWithout(file, piece, replacement) {
  const folder = mkdtempSync(join(tmpdir(), 'portlease-test-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const source = readFileSync(join(ROOT, file), 'utf8');
  expect(source).toContain(piece);
  const contents = source.replace(piece, replacement);
  const plugin = {
    name: 'mutate',
    setup: ({ onLoad }) => onLoad({ filter: new RegExp(`${file}$`) }, () => ({ contents, loader: 'ts' })),
  };
  const outfile = join(folder, 'simulation.cjs');
  const entryPoints = [join(ROOT, 'test/simulation/simulation.ts')];
  await build({ entryPoints, outfile, bundle: true, platform: 'node', logLevel: 'error', plugins: [plugin] });
  return createRequire(import.meta.url)(outfile).simulate;
}

const UNCONDITIONAL_PUT =
  "api.call('PUT', pathOf('ConfigMap', namespace, name), { ...call, body: { ...body, metadata: { ...body.metadata, resourceVersion: '' } } })";

const UNLEASED = /^(forwarded|shown) without its lease/;

// The search begins at a seed that is known to show it, and goes on in case a change of the code has moved it.
test.each([
  [
    "the ledger's version check",
    2,
    UNLEASED,
    'shared/kube/config-maps.ts',
    "api.replace(pathOf('ConfigMap', namespace, name), body, call)",
    UNCONDITIONAL_PUT,
  ],
  [
    'the withdrawal before a release',
    1,
    UNLEASED,
    'shared/reconcile/forwarding.ts',
    'for (const forwarder of desired.withdraw) await forwarder.withdraw();',
    '',
  ],
  [
    'the read of the Service after the mark',
    1,
    UNLEASED,
    'shared/reconcile/reconcile.ts',
    '!memory.marks.has(mark)',
    'false',
  ],
  [
    'the read of the leases after a helper is created',
    4,
    UNLEASED,
    'shared/reconcile/forwarding.ts',
    'isCurrent(lease, leases)',
    'true',
  ],
  [
    'the check of the mark before a lease is freed',
    2,
    UNLEASED,
    'shared/reconcile/leases.ts',
    'releasing.filter((lease) => isCurrent(lease, leases))',
    'releasing',
  ],
  [
    'the version check of a status or a companion',
    2,
    /^moved/,
    'shared/kube/api.ts',
    '...patch.metadata, ...preconditions(seen)',
    '...patch.metadata',
  ],
  [
    "the wait for the router's mapping",
    22,
    /^open to the Internet/,
    'shared/reconcile/leases.ts',
    'until[index] === undefined',
    'true',
  ],
  [
    'the rank of a shown port over its lease',
    6,
    /^moved/,
    'shared/allocator/availability.ts',
    'confirmed.get(portName(lease)) ?? lease.servicePort',
    'lease.servicePort',
  ],
])('the simulation fails without %s', async (_, firstSeed, expected, file, piece, replacement) => {
  const simulate = await simulationWithout(file, piece, replacement);
  for (const seed of numbers(firstSeed, 150)) {
    const { violations } = await simulate(seed, 500);
    expect(violations.join()).not.toContain('crash');
    if (!violations.some((violation) => expected.test(violation))) continue;
    // With the check in place, the same seed passes.
    return expect((await unchanged(seed, 500)).violations).toEqual([]);
  }
  expect.fail('no seed showed it');
});
