// The CLI, as an npm package and as one file. Each has dist/image.json, so that its `install` uses the released image.
import { readFileSync, writeFileSync } from 'node:fs';
import { bundleCli } from '../bundle.mjs';
import { readFiles, renamed, writeArchive } from './archive.mjs';

/** @type {(paths: string[], image: import('./image.mjs').Image) => import('./archive.mjs').Files} */
const withImage = (paths, image) => readFiles(paths).set('dist/image.json', JSON.stringify(image));

/** @type {(file: string, image: import('./image.mjs').Image) => void} */
export function writePackage(file, image) {
  const { files } = JSON.parse(readFileSync('package.json', 'utf8'));
  const all = withImage([...files, 'package.json', 'README.md', 'CHANGELOG.md'], image);
  writeArchive(
    file,
    renamed(all, (path) => `package/${path}`),
  );
}

/** @type {(file: string, image: import('./image.mjs').Image) => Promise<void>} */
export async function writeOneFile(file, image) {
  const files = withImage(
    ['deploy/chart', 'deploy/tunnel', 'deploy/audit-policy.yaml', 'examples', 'webhook-config.yaml'],
    image,
  );
  const embedded = Object.fromEntries(
    [...files].map(([path, content]) => [path, Buffer.from(content).toString('base64')]),
  );
  const source = readFileSync('scripts/release/embedded-root.ts', 'utf8');
  const contents = `${source}\nconst EMBEDDED_FILES = ${JSON.stringify(embedded)};`.replace(/^declare .*/m, '');
  /** @type {import('esbuild').Plugin} */
  const embedding = {
    name: 'embedding',
    setup: (plugin) => plugin.onLoad({ filter: /[\\/]package-root\.ts$/ }, () => ({ contents, loader: 'ts' })),
  };
  writeFileSync(file, await bundleCli([embedding]), { mode: 0o755 });
}
