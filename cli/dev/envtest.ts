import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { mkdir, mkdtemp, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { promisify } from 'node:util';
import { parse } from 'yaml';
import { InputError, messageOf } from '../../shared/util/errors.js';

const VERSION = 'v1.34.1';
const INDEX = 'https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml';

interface Index {
  releases?: Record<string, Record<string, { hash: string; selfLink: string }>>;
}

export function envtestFileName(): string {
  return `envtest-${VERSION}-${process.platform}-${process.arch === 'x64' ? 'amd64' : process.arch}.tar.gz`;
}

/** Puts the Kubernetes project's etcd, kube-apiserver and kubectl in `folder`, whole or not at all. */
export async function downloadEnvtest(
  folder: string,
  say: (line: string) => void,
  indexUrl: string = INDEX,
): Promise<void> {
  await mkdir(dirname(folder), { recursive: true });
  const scratch = await mkdtemp(`${folder}-part-`);
  try {
    const index = parse(await (await get(indexUrl)).text()) as Index | null;
    const release = index?.releases?.[VERSION]?.[envtestFileName()];
    if (!release) throw new Error(`${indexUrl} lists no ${envtestFileName()}`);
    say(`Downloading ${release.selfLink}`);
    const archive = join(scratch, 'envtest.tar.gz');
    const hash = await save(await get(release.selfLink), archive, say);
    if (hash !== release.hash) throw new Error("the file's SHA-512 is not the one that the index lists");
    await promisify(execFile)('tar', ['-xzf', archive, '-C', scratch]);
    await rm(folder, { recursive: true, force: true });
    await rename(join(scratch, 'controller-tools', 'envtest'), folder);
  } catch (error) {
    const remedy = 'Try again, install micromamba, or set KUBEBUILDER_ASSETS to a folder that has them';
    throw new InputError(`etcd and kube-apiserver could not be downloaded: ${messageOf(error)}. ${remedy}`);
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

async function get(url: string): Promise<Response> {
  const response = await fetch(url).catch((error: Error) => {
    throw new Error(`${url} did not answer (${messageOf(error.cause ?? error)})`);
  });
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  return response;
}

/** Returns the SHA-512 of what it saved. */
async function save(response: Response, file: string, say: (line: string) => void): Promise<string> {
  const total = Number(response.headers.get('content-length'));
  const hash = createHash('sha512');
  let received = 0;
  let told = 0;
  async function* counted(): AsyncGenerator<Uint8Array> {
    for await (const chunk of response.body ?? []) {
      hash.update(chunk);
      received += chunk.length;
      const fifths = total ? Math.floor((5 * received) / total) : 0;
      if (fifths > told) say(`  ${fifths * 20}% of ${(total / 1e6).toFixed(0)} MB`);
      told = fifths;
      yield chunk;
    }
  }
  await pipeline(counted(), createWriteStream(file));
  return hash.digest('hex');
}
