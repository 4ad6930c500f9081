// Makes a fresh clone runnable: installs the dependencies if they are missing or out of date, then builds.
import { spawnSync } from 'node:child_process';
import { statSync } from 'node:fs';

/** @type {(path: string) => number} */
const changedAt = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

// `npm ci` runs the build itself, as the package's `prepare` script.
const stale = changedAt('node_modules/.package-lock.json') < changedAt('package-lock.json');
const command = stale ? 'npm ci --include=dev --no-audit --no-fund' : 'node scripts/build.mjs';
if (stale) console.error('Installing dependencies...');
process.exitCode = spawnSync(command, { shell: true, stdio: ['ignore', 2, 2] }).status ?? 1;
