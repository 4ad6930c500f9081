import { existsSync } from 'node:fs';
import { mkdir, readdir, rename, rm, writeFile } from 'node:fs/promises';
import { isIPv4 } from 'node:net';
import { join } from 'node:path';
import ipaddr from 'ipaddr.js';
import { InputError, messageOf } from '../../shared/util/errors.js';
import { canonicalRange, inRanges } from '../../shared/util/ip.js';
import { readText } from '../io/manifests.js';
import { isKey, publicKeyOf } from './keys.js';
import type { Peer, Tunnel } from './layout.js';
import { parseNodeName, parseSubnet } from './layout.js';
import { NODE_COMMENT } from './vps-config.js';

export const VPS_FILE = 'vps.conf';

export function nodeFile(node: string): string {
  return `node-${node}.conf`;
}

/** As in wg-quick, a key's letter case and the spaces around it don't matter. */
function settingIn(key: string, section = ''): string {
  return new RegExp(`^[ \\t]*${key}[ \\t]*=[ \\t]*([^\\s#]+)`, 'im').exec(section)?.[1] ?? '';
}

/** The keys and addresses that an earlier run left in the folder, if there was one. */
export async function readFolder(folder: string): Promise<Omit<Tunnel, 'endpoint'> | undefined> {
  const path = join(folder, VPS_FILE);
  if (!existsSync(path)) {
    const [stray] = (await readdir(folder).catch(() => [])).filter((name) => /^node-.*\.conf$/.test(name));
    if (stray)
      throw new InputError(
        `${folder} has ${stray} and no ${VPS_FILE}: copy that back from the VPS, or use a new folder`,
      );
    return undefined;
  }
  const damaged = (file: string, what: string): InputError =>
    new InputError(`${file} has ${what}, so its keys can't be kept: restore it, or use a new folder`);
  const [own, ...sections] = (await readText(path)).split(/^[ \t]*\[Peer\]/im);
  const [vpsKey, cidr] = [settingIn('PrivateKey', own), settingIn('Address', own)];
  if (!isKey(vpsKey) || !ipaddr.IPv4.isValidCIDRFourPartDecimal(cidr))
    throw damaged(path, 'no valid PrivateKey and Address');
  const subnet = parseSubnet(canonicalRange(cidr));

  const peers: Peer[] = [];
  for (const section of sections) {
    const node = new RegExp(`^[ \\t]*${NODE_COMMENT} +(\\S+)`, 'im').exec(section)?.[1];
    const [publicKey, [address = '']] = [settingIn('PublicKey', section), settingIn('AllowedIPs', section).split('/')];
    if (!node || !isKey(publicKey) || !isIPv4(address) || !inRanges([cidr])(address))
      throw damaged(path, 'a [Peer] that portlease tunnel did not write');
    const peer: Peer = { node: parseNodeName(node), address, publicKey };
    const file = join(folder, nodeFile(peer.node));
    if (existsSync(file)) peer.privateKey = settingIn('PrivateKey', await readText(file));
    if (peer.privateKey !== undefined && !(isKey(peer.privateKey) && publicKeyOf(peer.privateKey) === publicKey))
      throw damaged(file, `another key than ${VPS_FILE} has for it`);
    peers.push(peer);
  }
  return { subnet, vpsKey, peers };
}

/** Each file is replaced whole, and only its owner can ever read it. */
export async function writeFolder(folder: string, files: Map<string, string>): Promise<void> {
  const draftOf = (name: string): string => join(folder, `.${name}.new`);
  try {
    await mkdir(folder, { recursive: true, mode: 0o700 });
    for (const [name, text] of files) {
      await rm(draftOf(name), { force: true });
      await writeFile(draftOf(name), text, { mode: 0o600, flag: 'wx' });
    }
    for (const name of files.keys()) await rename(draftOf(name), join(folder, name));
  } catch (error) {
    throw new InputError(`${folder} can't be written (${messageOf(error)}): pass another folder as --out`);
  }
}
