import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { accessSync, constants, statSync } from 'node:fs';
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { delimiter, join, resolve } from 'node:path';
import { InputError, messageOf } from '../../shared/util/errors.js';
import { downloadEnvtest } from './envtest.js';

export interface Binaries {
  etcd: string;
  apiServer: string;
  /** `KUBEBUILDER_ASSETS` or the PATH may lack it. */
  kubectl?: string;
}

type Env = Record<string, string | undefined>;
type Say = (line: string) => void;

const MINOR = '1.34';

function cacheFolder(env: Env = process.env): string {
  const home = env.HOME ?? homedir();
  return join(
    env.XDG_CACHE_HOME || join(home, process.platform === 'darwin' ? 'Library/Caches' : '.cache'),
    'portlease',
  );
}

export function findProgram(name: string, folders: string[]): string | undefined {
  return folders
    .map((folder) => resolve(folder, name))
    .find((path) => {
      try {
        accessSync(path, constants.X_OK);
        return statSync(path).isFile();
      } catch {
        return false;
      }
    });
}

function pathFolders(env: Env): string[] {
  return (env.PATH ?? '').split(delimiter).filter(Boolean);
}

/** etcd and kube-apiserver, from the first source that has them. */
export async function findBinaries(say: Say, env: Env = process.env): Promise<Binaries> {
  const within = (folders: string[]): Binaries | undefined => {
    const etcd = findProgram('etcd', folders);
    const apiServer = findProgram('kube-apiserver', folders);
    return etcd && apiServer
      ? { etcd, apiServer, kubectl: findProgram('kubectl', [...folders, ...pathFolders(env)]) }
      : undefined;
  };
  if (env.KUBEBUILDER_ASSETS) {
    const assets = within([env.KUBEBUILDER_ASSETS]);
    if (assets) return assets;
    throw new InputError(
      `KUBEBUILDER_ASSETS is ${env.KUBEBUILDER_ASSETS}, which lacks etcd or kube-apiserver: correct or unset it`,
    );
  }
  const downloaded = join(cacheFolder(env), `envtest-${MINOR}`);
  const present = within(pathFolders(env)) ?? within([downloaded]);
  if (present) return present;

  const packages = ['etcd', `kubernetes-server=${MINOR}`, `kubernetes-client=${MINOR}`];
  const conda = await fromCondaForge(`kubernetes-${MINOR}`, packages, say, env).catch((error: unknown) =>
    say(messageOf(error)),
  );
  const installed = conda && within([conda]);
  if (installed) return installed;

  await downloadEnvtest(downloaded, say, env.PORTLEASE_ENVTEST_INDEX);
  const fetched = within([downloaded]);
  if (!fetched) throw new InputError(`the download lacks etcd or kube-apiserver: delete ${downloaded} and try again`);
  return fetched;
}

/** The `bin` folder of a cached environment with these packages, or nothing if there is neither micromamba nor conda. */
export async function fromCondaForge(
  name: string,
  packages: string[],
  say: Say,
  env: Env = process.env,
): Promise<string | undefined> {
  const prefix = join(cacheFolder(env), name);
  // An environment can't be moved into place, so a mark tells a whole one from an interrupted one.
  const mark = join(prefix, '.complete');
  if (statSync(mark, { throwIfNoEntry: false })) return join(prefix, 'bin');
  const tool = ['micromamba', 'conda'].map((program) => findProgram(program, pathFolders(env))).find(Boolean);
  if (!tool) return undefined;

  say(`Installing ${packages.join(', ')} from conda-forge into ${prefix}`);
  await rm(prefix, { recursive: true, force: true });
  await mkdir(cacheFolder(env), { recursive: true });
  const args = ['create', '--yes', '--prefix', prefix, '--override-channels', '--channel', 'conda-forge', ...packages];
  const withCache = { MAMBA_ROOT_PREFIX: join(cacheFolder(env), 'mamba'), ...env };
  // Its progress bars are for a terminal. Elsewhere it says only what went wrong.
  const child = spawn(tool, process.stderr.isTTY ? args : [...args, '--quiet'], {
    env: withCache,
    stdio: ['ignore', 2, 2],
  });
  const [code] = (await once(child, 'exit')) as [number | null];
  if (code !== 0) throw new Error(`${tool} could not install them`);
  await writeFile(mark, '');
  return join(prefix, 'bin');
}
