import { readFile } from 'node:fs/promises';
import { createSecureContext } from 'node:tls';
import { InputError, messageOf } from '../shared/util/errors.js';
import type { KeyPair } from './certificate.js';

/** Throws while the two don't match, as when only one has been replaced yet. */
export async function readKeyPair(certFile: string, keyFile: string, last?: KeyPair): Promise<KeyPair> {
  try {
    const pair = { cert: await readFile(certFile, 'utf8'), key: await readFile(keyFile, 'utf8') };
    if (pair.cert === last?.cert && pair.key === last.key) return last;
    createSecureContext(pair);
    if (!pair.cert.trim() || !pair.key.trim()) throw new Error('one is empty');
    return pair;
  } catch (error) {
    throw new InputError(`${certFile} and ${keyFile} are not a PEM certificate and its key: ${messageOf(error)}`);
  }
}
