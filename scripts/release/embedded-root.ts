// Takes the place of server/package-root.ts in the CLI that is one file. Few commands need the package's other files, so
// they are unpacked when the first is asked for.

import { copyFileSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';

/** By path, as base64. The release defines it. */
declare const EMBEDDED_FILES: Record<string, string>;

let root: string | undefined;

export function packaged(...parts: string[]): string {
  root ??= unpack();
  return join(root, ...parts);
}

function unpack(): string {
  const folder = mkdtempSync(join(tmpdir(), 'portlease-files-'));
  process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
  for (const [path, content] of Object.entries(EMBEDDED_FILES)) {
    mkdirSync(join(folder, dirname(path)), { recursive: true });
    writeFileSync(join(folder, path), content, 'base64');
  }
  copyFileSync(__filename, join(folder, 'dist/portlease.cjs'));
  return folder;
}
