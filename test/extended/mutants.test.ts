import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { build } from 'esbuild';
import { expect, onTestFinished, test } from 'vitest';
import { storm } from '../soak/storm.js';
import { ROOT } from '../support/processes.js';

/** portlease with one piece of one source file replaced. */
async function mutant(file, piece, replacement) {
  const folder = mkdtempSync(join(tmpdir(), 'portlease-test-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const source = readFileSync(join(ROOT, file), 'utf8');
  expect(source).toContain(piece);
  const contents = source.replace(piece, replacement);
  const plugin = {
    name: 'mutate',
    setup: ({ onLoad }) => onLoad({ filter: new RegExp(`${file}$`) }, () => ({ contents, loader: 'ts' })),
  };
  const outfile = join(folder, 'portlease.cjs');
  await build({
    entryPoints: [join(ROOT, 'cli/main.ts')],
    outfile,
    bundle: true,
    platform: 'node',
    logLevel: 'error',
    plugins: [plugin],
  });
  return outfile;
}

test("the observer notices when the ledger's version check is taken out", async () => {
  const unconditional =
    "api.call('PUT', pathOf('ConfigMap', namespace, name), { ...call, body: { ...body, metadata: { ...body.metadata, resourceVersion: '' } } })";
  const program = await mutant(
    'shared/kube/config-maps.ts',
    "api.replace(pathOf('ConfigMap', namespace, name), body, call)",
    unconditional,
  );
  // It takes two writes that cross, which a short run may happen not to have.
  let violations = [];
  for (let seed = 1; seed <= 4 && violations.length === 0; seed++)
    ({ violations } = await storm({ seed, operations: 400, program }));
  expect(violations.join()).toMatch(/twice|without its lease/);
});

test('the observer notices when the withdrawal is taken out', async () => {
  const program = await mutant(
    'shared/dataplanes/kube-proxy/companion.ts',
    'if (!companion.metadata.deletionTimestamp) await api.delete(path, companion);',
    '',
  );
  expect((await storm({ seed: 1, operations: 300, program })).violations.join()).toMatch(/forwarded twice/);
});
