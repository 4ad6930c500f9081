import { existsSync, mkdtempSync, readFileSync, rmdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';

/** The folder of this process's memory cgroup, if a test may make one below it. That takes root and cgroup v1. */
function ownCgroup() {
  const path = existsSync('/proc/self/cgroup') && /:memory:(.*)/.exec(readFileSync('/proc/self/cgroup', 'utf8'))?.[1];
  const folder = path && join('/sys/fs/cgroup/memory', path);
  return process.getuid() === 0 && folder && existsSync(folder) ? folder : undefined;
}

export const CAN_CAP_MEMORY = ownCgroup() !== undefined;

/** The start of a command that has the kernel kill its program past this size, until the test ends. */
export function underMemoryCap(megabytes) {
  const folder = mkdtempSync(join(ownCgroup(), 'portlease-test-'));
  writeFileSync(join(folder, 'memory.limit_in_bytes'), `${megabytes * 2 ** 20}`);
  onTestFinished(() => rmdirSync(folder));
  return ['sh', '-c', 'echo $$ >"$0" && exec "$@"', join(folder, 'cgroup.procs')];
}
