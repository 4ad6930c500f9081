// Archives whose bytes depend on nothing but their files' names and contents, and the commit's time.
import { execFileSync } from 'node:child_process';
import {
  chmodSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { create } from 'tar';

/** @typedef {Map<string, Buffer | string>} Files */

export const COMMIT_TIME = new Date(execFileSync('git', ['log', '-1', '--format=%cI'], { encoding: 'utf8' }).trim());

export const WORK = mkdtempSync(join(tmpdir(), 'portlease-release-'));
process.on('exit', () => rmSync(WORK, { recursive: true }));

/**
 * These files, and all under these folders.
 * @type {(paths: string[]) => Files}
 */
export function readFiles(paths) {
  /** @type {(path: string) => string[]} */
  const under = (path) =>
    statSync(path).isDirectory()
      ? readdirSync(path)
          .sort()
          .flatMap((name) => under(`${path}/${name}`))
      : [path];
  return new Map(paths.flatMap(under).map((path) => [path, readFileSync(path)]));
}

/** @type {(files: Files, rename: (path: string) => string) => Files} */
export const renamed = (files, rename) => new Map([...files].map(([path, content]) => [rename(path), content]));

/**
 * A file that begins with `#!` is executable. An image's layer needs `withFolders`, and Helm and npm want none.
 * @type {(file: string, files: Files, options?: { withFolders?: boolean }) => void}
 */
export function writeArchive(file, files, { withFolders = false } = {}) {
  const cwd = mkdtempSync(join(WORK, 'files-'));
  const entries = new Set(files.keys());
  for (const [path, content] of files) {
    mkdirSync(join(cwd, dirname(path)), { recursive: true });
    writeFileSync(join(cwd, path), content);
    chmodSync(join(cwd, path), content.slice(0, 2).toString() === '#!' ? 0o755 : 0o644);
    for (let folder = dirname(path); withFolders && folder !== '.'; folder = dirname(folder)) {
      chmodSync(join(cwd, folder), 0o755);
      entries.add(folder);
    }
  }
  const options = { file, cwd, gzip: file.endsWith('gz'), portable: true, mtime: COMMIT_TIME, noDirRecurse: true };
  create({ ...options, sync: true }, [...entries].sort());
  // Helm puts this time in the chart's manifest.
  utimesSync(file, COMMIT_TIME, COMMIT_TIME);
}
