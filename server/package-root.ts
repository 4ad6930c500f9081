import { join } from 'node:path';

/** A file that ships in the package. This module and the bundle are both one folder deep. */
export function packaged(...parts: string[]): string {
  return join(import.meta.dirname, '..', ...parts);
}
