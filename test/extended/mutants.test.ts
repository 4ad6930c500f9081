import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { build } from 'esbuild';
import { expect, onTestFinished, test } from 'vitest';
import { ROOT } from '../support/processes.js';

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

// The search begins at a seed that is known to show it, and goes on in case a change of the code has moved it.
test.each([
  [
    "the ledger's version check",
    1,
    'shared/kube/config-maps.ts',
    "api.replace(pathOf('ConfigMap', namespace, name), body, call)",
    UNCONDITIONAL_PUT,
  ],
  [
    'the withdrawal before a release',
    1,
    'shared/reconcile/forwarding.ts',
    'for (const forwarder of desired.withdraw) await forwarder.withdraw();',
    '',
  ],
  ['the read of the Service after the mark', 1, 'shared/reconcile/reconcile.ts', '!memory.marks.has(mark)', 'false'],
  [
    'the read of the leases after a helper is created',
    1,
    'shared/reconcile/forwarding.ts',
    'isCurrent(lease, leases)',
    'true',
  ],
  [
    'the check of the mark before a lease is freed',
    1,
    'shared/reconcile/leases.ts',
    'releasing.filter((lease) => isCurrent(lease, leases))',
    'releasing',
  ],
  [
    'the version check of a status or a companion',
    1,
    'shared/kube/api.ts',
    '...patch.metadata, ...preconditions(seen)',
    '...patch.metadata',
  ],
  ['the version check of a withdrawal', 1, 'shared/kube/api.ts', 'seen && preconditions(seen)', 'undefined'],
  ["the digest of a helper's leases", 1, 'shared/dataplanes/helpers.ts', ', ...leaseDigests }', ' }'],
  ["the wait for the router's mapping", 1, 'shared/reconcile/reconcile.ts', '!mapped.has(lease)', 'true'],
  [
    'the rank of a shown port over its lease',
    1,
    'shared/allocator/availability.ts',
    'confirmed.get(portName(lease)) ?? lease.servicePort',
    'lease.servicePort',
  ],
])('the simulation fails without %s', async (_, firstSeed, file, piece, replacement) => {
  const simulate = await simulationWithout(file, piece, replacement);
  let violations = [];
  let seed = firstSeed;
  for (; seed < firstSeed + 60 && violations.length === 0; seed++) ({ violations } = await simulate(seed, 500));
  console.log(`@@ ${_} seed ${seed - 1}: ${violations[0]}`);
  expect(violations).not.toEqual([]);
  expect(violations.join()).not.toContain('crash');
});
