// With no image of portlease's, the pods run a Node image and mount the code from ConfigMaps. This writes the files of
// those ConfigMaps, and bundle.json, which tells the chart and `portlease install` how to mount them.
import { createHash } from 'node:crypto';
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { brotliCompressSync, constants } from 'node:zlib';
import { transformSync } from 'esbuild';

const FOLDER = 'deploy/chart/charts/code/files';
const MOUNT_PATH = '/bundle';
/** Client-side apply copies an object, here as base64, into an annotation of at most 256 KiB. */
const PART_BYTES = 180_000;

/** @typedef {[name: string, content: Buffer]} File */

/** @type {(code: string) => File[]} */
export function partsOf(code) {
  const params = { [constants.BROTLI_PARAM_QUALITY]: 11, [constants.BROTLI_PARAM_SIZE_HINT]: code.length };
  const packed = brotliCompressSync(code, { params });
  return Array.from({ length: Math.ceil(packed.length / PART_BYTES) }, (_, index) => [
    `code.${`${index + 1}`.padStart(3, '0')}`,
    packed.subarray(index * PART_BYTES, (index + 1) * PART_BYTES),
  ]);
}

/** @type {(contents: (Buffer | string)[]) => string} */
const sha256 = (contents) => contents.reduce((hash, each) => hash.update(each), createHash('sha256')).digest('hex');

/** @type {(files: File[]) => string} */
export function loaderFor(files) {
  const { code } = transformSync(readFileSync('scripts/pod-loader.cjs', 'utf8'), { minifyWhitespace: true });
  return code.trim().replace('SHA256', sha256(files.map(([, content]) => content)));
}

/**
 * Each workload's files must be in the order of their names, as the loader reads them.
 * @type {(workloads: Record<string, File[]>) => void}
 */
export function writeMountedCode(workloads) {
  rmSync(FOLDER, { recursive: true, force: true });
  // Named by content, so that an upgrade rolls the pods, and old ones keep their own code meanwhile.
  const prefix = `portlease-bundle-${sha256(Object.values(workloads).map(loaderFor)).slice(0, 10)}`;
  const mounts = Object.entries(workloads).map(([workload, files]) => {
    mkdirSync(`${FOLDER}/${workload}`, { recursive: true });
    for (const [name, content] of files) writeFileSync(`${FOLDER}/${workload}/${name}`, content);
    const configMaps = files.map(([key], index) => ({ name: `${prefix}-${workload}-${index + 1}`, key }));
    const sources = configMaps.map(({ name }) => ({ configMap: { name } }));
    const mount = {
      configMaps,
      script: ['-e', loaderFor(files), MOUNT_PATH],
      volumeMounts: [{ name: 'bundle', mountPath: MOUNT_PATH, readOnly: true }],
      volumes: [{ name: 'bundle', projected: { sources } }],
    };
    return [workload, mount];
  });
  writeFileSync(`${FOLDER}/bundle.json`, JSON.stringify(Object.fromEntries(mounts)));
}
