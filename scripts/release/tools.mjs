import { spawnSync } from 'node:child_process';

/** Something that the person who releases can mend. */
export class ReleaseError extends Error {}

/**
 * The standard output and standard error of a program that must succeed.
 * @type {(program: string, ...args: string[]) => { stdout: string, stderr: string }}
 */
export function call(program, ...args) {
  // Helm writes a time in the local zone.
  const env = { ...process.env, TZ: 'UTC' };
  const { status, error, stdout, stderr } = spawnSync(program, args, { env, encoding: 'utf8', maxBuffer: 2 ** 26 });
  if (status !== 0) throw new ReleaseError(`${program} ${args.join(' ')} failed: ${error?.message ?? stderr.trim()}`);
  return { stdout, stderr };
}

/** @type {(...args: string[]) => string} */
export const crane = (...args) => call('crane', ...args).stdout.trim();
