// The image: a Node base, and one layer that is the same for each architecture. crane needs no Docker daemon.
import { join } from 'node:path';
import { version } from '../bundle.mjs';
import { bundleForPods } from '../pod-bundles.mjs';
import { readFiles, renamed, WORK, writeArchive } from './archive.mjs';
import { crane, ReleaseError } from './tools.mjs';

const ARCHITECTURES = ['amd64', 'arm64'];

/** @typedef {{ name: string, digest: string }} Base */
/** @typedef {{ repository: string, tag: string }} Image Its `tag` ends in its digest. */

/**
 * The digest that the base has now. All else goes by that, so a tag that moves meanwhile changes nothing.
 * @type {(name: string) => Base}
 */
export const lookUpBase = (name) => ({ name: name.replace(/@.*/, ''), digest: crane('digest', name) });

/** @type {() => Promise<string>} */
async function writeLayer() {
  const { server, node, mdns } = await bundleForPods();
  const forCli = readFiles(['dist/portlease.cjs', 'deploy/chart', 'deploy/tunnel', 'webhook-config.yaml']);
  const files = new Map([
    ['opt/portlease/server.cjs', server],
    ['opt/portlease/node.cjs', node],
    ['opt/portlease/mdns.cjs', mdns],
    ...renamed(forCli, (path) => `opt/portlease/cli/${path}`),
    ['usr/local/bin/portlease', '#!/bin/sh\nexec node /opt/portlease/cli/dist/portlease.cjs "$@"\n'],
  ]);
  const layer = join(WORK, 'layer.tar');
  writeArchive(layer, files, { withFolders: true });
  return layer;
}

/** @type {(repository: string, base: Base) => Promise<Image>} */
export async function pushImage(repository, base) {
  const from = `${base.name}@${base.digest}`;
  const paths = ARCHITECTURES.map((architecture) => pathIn(from, architecture));
  const layer = await writeLayer();
  const labels = Object.entries({ title: 'portlease', version, 'base.name': base.name, 'base.digest': base.digest });
  const manifests = ARCHITECTURES.map((architecture, index) =>
    crane(
      ...['mutate', from, `--platform=linux/${architecture}`, `--repo=${repository}`, `--append=${layer}`],
      ...['--user=1000:1000', '--entrypoint=node,/opt/portlease/cli/dist/portlease.cjs', '--cmd=serve'],
      `--env=PATH=${[...new Set([...(paths[index] ?? []), '/usr/local/bin'])].join(':')}`,
      ...labels.map(([name, value]) => `--label=org.opencontainers.image.${name}=${value}`),
    ),
  );
  const pushed = crane(
    'index',
    'append',
    `--tag=${repository}:${version}`,
    ...manifests.map((each) => `--manifest=${each}`),
  );
  return { repository, tag: `${version}@${pushed.split('@')[1]}` };
}

/**
 * The folders of the base's PATH. crane would give a base with one architecture for any that it is asked for.
 * @type {(base: string, architecture: string) => string[]}
 */
function pathIn(base, architecture) {
  /** @type {{ architecture: string, config?: { Env?: string[] } }} */
  const found = JSON.parse(crane('config', base, `--platform=linux/${architecture}`));
  if (found.architecture !== architecture)
    throw new ReleaseError(
      `${base} has no image for ${architecture}: pass a --base with ${ARCHITECTURES.join(' and ')}`,
    );
  const path = found.config?.Env?.find((variable) => variable.startsWith('PATH='));
  return (path?.slice('PATH='.length) ?? '/usr/bin:/bin').split(':');
}
