// Which libraries the bundles hold, and which of their imports are stubs. The SBOM and a test go by this.
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';

/** @typedef {{ name: string, version: string, license?: string, folder: string }} Library */

/** @type {Set<string>} */
const folders = new Set();
/** @type {Set<string>} */
const stubImporters = new Set();

const FROM_NODE_MODULES = /^.*?(?=node_modules\/)/;

/** @type {(metafile: import('esbuild').Metafile) => void} */
export function noteLibraries({ inputs, outputs }) {
  for (const [file, { bytesInOutput }] of Object.values(outputs).flatMap((output) => Object.entries(output.inputs))) {
    const [folder] = /node_modules\/(?:.*\/node_modules\/)?(?:@[^/]+\/)?[^/]+/.exec(file) ?? [];
    if (folder && bytesInOutput > 0) folders.add(folder);
  }
  for (const [file, { imports }] of Object.entries(inputs))
    if (imports.some(({ path }) => path.startsWith('stub:'))) stubImporters.add(file.replace(FROM_NODE_MODULES, ''));
}

/**
 * Of all bundles that this process has built. `stubImporters` has a digest of each file that imports a stub.
 * @type {() => { libraries: Library[], stubImporters: Record<string, string> }}
 */
export function librariesSoFar() {
  const libraries = [...folders].sort().map((folder) => {
    const { name, version, license } = JSON.parse(readFileSync(`${folder}/package.json`, 'utf8'));
    return { name, version, license, folder };
  });
  /** @type {(file: string) => string} */
  const digestOf = (file) => createHash('sha256').update(readFileSync(file)).digest('hex').slice(0, 16);
  return {
    libraries,
    stubImporters: Object.fromEntries([...stubImporters].sort().map((file) => [file, digestOf(file)])),
  };
}
