import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { InputError } from './errors.js';

/** UTF-8, unless a byte order mark names UTF-16, which Windows PowerShell's `>` writes. */
export function decodeText(bytes: Uint8Array): string {
  return legacyHookDecode(bytes, 'utf-8');
}

/** `what` completes "this is not ...". */
export function parseJson(text: string, what: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    throw new InputError(`this is not ${what}: it is not JSON`);
  }
}
