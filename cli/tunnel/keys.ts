import { createPrivateKey, createPublicKey, generateKeyPairSync } from 'node:crypto';

// WireGuard's keys are the 32 raw bytes of X25519 keys, in base64.

const PKCS8_HEADER = Buffer.from('302e020100300506032b656e04220420', 'hex');

export function isKey(text: string): boolean {
  return /^[A-Za-z0-9+/]{43}=$/.test(text);
}

export function newPrivateKey(): string {
  return generateKeyPairSync('x25519')
    .privateKey.export({ type: 'pkcs8', format: 'der' })
    .subarray(-32)
    .toString('base64');
}

export function publicKeyOf(privateKey: string): string {
  const key = Buffer.concat([PKCS8_HEADER, Buffer.from(privateKey, 'base64')]);
  return createPublicKey(createPrivateKey({ key, type: 'pkcs8', format: 'der' }))
    .export({ type: 'spki', format: 'der' })
    .subarray(-32)
    .toString('base64');
}
