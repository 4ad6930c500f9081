import { setFlagsFromString } from 'node:v8';

/** V8 sizes its heap by the machine's memory, and on a large one lets garbage grow to several times what is live. */
export function keepHeapSmall(): void {
  setFlagsFromString('--semi-space-growth-factor=1');
  setFlagsFromString('--heap-growing-percent=20');
}
