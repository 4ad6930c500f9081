import { execFileSync } from 'node:child_process';
import { chmodSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { brotliCompressSync, constants } from 'node:zlib';
import { build } from 'esbuild';
import { precompiledSchemas } from './precompile.mjs';

const { version } = JSON.parse(readFileSync('package.json', 'utf8'));

/**
 * Libraries import these for features that portlease does not use: client-node's generated API classes and its fetch,
 * and the character sets of express's body parsers. They are over half of the bundle, and of a cold start.
 * @type {import('esbuild').Plugin}
 */
const leaveOutUnused = {
  name: 'leave-out-unused',
  setup(plugin) {
    plugin.onResolve({ filter: /^(\.\/gen\/index\.js|node-fetch|iconv-lite)$/ }, ({ path, importer }) =>
      /[\\/](client-node[\\/]dist[\\/]config\.js|(body-parser|raw-body)[\\/].*)$/.test(importer)
        ? { path, namespace: 'unused' }
        : undefined,
    );
    plugin.onLoad({ filter: /./, namespace: 'unused' }, () => ({ contents: 'module.exports = {};' }));
  },
};

/** @type {import('esbuild').BuildOptions} */
const common = {
  plugins: [leaveOutUnused, await precompiledSchemas()],
  bundle: true,
  minify: true,
  platform: 'node',
  target: 'node20',
  logLevel: 'warning',
  legalComments: 'eof',
  define: { 'process.env.PORTLEASE_VERSION': JSON.stringify(version) },
};
/** @type {import('esbuild').BuildOptions} */
const esm = {
  ...common,
  format: 'esm',
  // Some of the bundled libraries are CommonJS, and call require for Node's own modules.
  banner: {
    js: "import{createRequire as __createRequire}from'node:module';const require=__createRequire(import.meta.url);",
  },
};
/** @type {import('esbuild').BuildOptions} */
const cjs = { ...common, format: 'cjs', define: { ...common.define, 'import.meta.dirname': '__dirname' } };

rmSync('dist', { recursive: true, force: true });
const [pod] = await Promise.all([
  // What runs in a cluster must fit in a ConfigMap, and twice in a Helm release's record.
  build({ ...cjs, entryPoints: ['cli/pod.ts'], external: ['google-auth-library'], write: false }),
  build({ ...cjs, entryPoints: ['cli/main.ts'], outfile: 'dist/portlease.cjs', banner: { js: '#!/usr/bin/env node' } }),
  // CommonJS, which the framework loads sooner. It stays outside, or the functions would register with a second copy.
  build({
    ...cjs,
    entryPoints: ['functions/index.ts'],
    outfile: 'dist/functions/index.cjs',
    alias: { 'google-auth-library': './google-auth.cjs' },
    external: ['@google-cloud/functions-framework', './google-auth.cjs'],
  }),
  build({ ...cjs, entryPoints: ['google-auth-library'], outfile: 'dist/functions/google-auth.cjs' }),
  build({ ...esm, entryPoints: ['shared/k3k/index.ts'], outfile: 'dist/library.js' }),
]);
chmodSync('dist/portlease.cjs', 0o755);
// For a `--source` that names this file.
writeFileSync('dist/functions/index.js', "import './index.cjs';\n");

const source = pod.outputFiles[0]?.contents ?? new Uint8Array();
const params = { [constants.BROTLI_PARAM_QUALITY]: 10, [constants.BROTLI_PARAM_SIZE_HINT]: source.length };
writeFileSync('deploy/chart/bundle/portlease.cjs.br', brotliCompressSync(source, { params }));

execFileSync(process.execPath, ['node_modules/typescript/bin/tsc', '-p', 'scripts/tsconfig.types.json'], {
  stdio: 'inherit',
});
