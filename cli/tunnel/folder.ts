import { mkdir, readdir, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { InputError, messageOf } from '../../shared/util/errors.js';
import { readText } from '../io/manifests.js';
import type { HostConfig } from './host-config.js';
import { parseHostConfig } from './host-config.js';
import { publicKeyOf } from './keys.js';
import { parseNodeName, withNodes } from './layout.js';

export const VPS_FILE = 'vps.conf';

export function nodeFile(node: string): string {
  return `node-${node}.conf`;
}

/** The VPS's config that an earlier run left in the folder, if there was one. A node's own file outranks it. */
export async function readFolder(folder: string): Promise<(HostConfig & { privateKey: string }) | undefined> {
  const names = (await readdir(folder).catch((): string[] => [])).sort();
  const nodes = names.flatMap((name) => /^node-(.+)\.conf$/.exec(name)?.[1] ?? []).map(parseNodeName);
  if (!names.includes(VPS_FILE)) {
    if (!nodes[0]) return undefined;
    throw new InputError(`${folder} has ${nodeFile(nodes[0])} and no ${VPS_FILE}: restore that, or use a new folder`);
  }
  const vps = await readConfig(join(folder, VPS_FILE));
  const inFiles = await Promise.all(
    nodes.map(async (node) => {
      const { address, privateKey } = await readConfig(join(folder, nodeFile(node)));
      return { node, address, privateKey, publicKey: publicKeyOf(privateKey) };
    }),
  );
  return { ...vps, peers: withNodes(vps, inFiles) };
}

async function readConfig(path: string): Promise<HostConfig & { privateKey: string }> {
  const config = parseHostConfig(await readText(path));
  if (!config?.privateKey)
    throw new InputError(
      `${path} has no valid PrivateKey and Address, so its keys can't be kept: restore it, or use a new folder`,
    );
  return { ...config, privateKey: config.privateKey };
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
