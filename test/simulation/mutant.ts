import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { build } from 'esbuild';
import { expect, onTestFinished } from 'vitest';
import { ROOT } from '../support/processes.js';

/** The exports of `entry`, with pieces of the source replaced. Each edit is a file, a piece of it and its replacement. */
export async function mutantOf(entry, edits) {
  const folder = mkdtempSync(join(tmpdir(), 'portlease-test-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const edited = new Map();
  for (const [file, piece, replacement] of edits) {
    const source = edited.get(file) ?? readFileSync(join(ROOT, file), 'utf8');
    expect(source).toContain(piece);
    edited.set(file, source.replace(piece, replacement));
  }
  const plugins = [...edited].map(([file, contents]) => ({
    name: file,
    setup: ({ onLoad }) => onLoad({ filter: new RegExp(`${file}$`) }, () => ({ contents, loader: 'ts' })),
  }));
  const outfile = join(folder, 'mutant.cjs');
  await build({
    entryPoints: [join(ROOT, entry)],
    outfile,
    bundle: true,
    platform: 'node',
    logLevel: 'error',
    plugins,
  });
  const require = createRequire(import.meta.url);
  // A worker would otherwise keep every bundle.
  onTestFinished(() => void delete require.cache[outfile]);
  return require(outfile);
}

/** The simulation with no edits. A bundle runs much faster than vitest's own modules. */
export function bundledSimulation() {
  return mutantOf('test/simulation/simulation.ts', []);
}
