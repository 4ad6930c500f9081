import { readFileSync } from 'node:fs';
import { decode, encode } from '@jridgewell/sourcemap-codec';
import { build } from 'esbuild';
import { noteLibraries } from './libraries.mjs';

export const { version } = JSON.parse(readFileSync('package.json', 'utf8'));

/**
 * Imports, each with the file that makes it, of features that portlease does not use: client-node's generated API
 * classes and its fetch, the character sets, file serving and nested queries of express, pino's worker threads,
 * prom-client's exemplars and debug's colours. They would be over half of each bundle.
 * @type {[RegExp, RegExp][]}
 */
const UNUSED = [
  [/^(\.\/gen\/index\.js|node-fetch)$/, /client-node[\\/]dist[\\/]config\.js$/],
  [/^iconv-lite$/, /[\\/](body-parser|raw-body)[\\/]/],
  [/^(qs|send|serve-static)$/, /node_modules[\\/](body-parser|express)[\\/]/],
  [/^supports-color$/, /[\\/]debug[\\/]/],
  [/^thread-stream$/, /[\\/]pino[\\/]/],
  [/^@opentelemetry\/api$/, /[\\/]prom-client[\\/]/],
];

const MIME_TYPES = ['application/json', 'application/octet-stream', 'text/html', 'text/plain'];

/**
 * Replaces each of these imports with a module whose exports throw when they are called.
 * @type {(unused: [RegExp, RegExp][]) => import('esbuild').Plugin}
 */
export const stubs = (unused) => ({
  name: 'stubs',
  setup(plugin) {
    for (const [filter, from] of unused) {
      plugin.onResolve({ filter }, ({ path, importer }) => (from.test(importer) ? { path, namespace: 'stub' } : null));
    }
    plugin.onLoad({ filter: /./, namespace: 'stub' }, ({ path }) => ({
      // On the prototype, because esbuild copies a CommonJS module's own properties but keeps its prototype.
      contents: `function stub() { throw new Error(${JSON.stringify(`${path} was left out of this bundle`)}); }
        module.exports = Object.create(new Proxy({}, { get: (_, name) => name === '__esModule' ? undefined : stub }));`,
    }));
    // This one is data, so a stub would give wrong answers and no error. It keeps the entries that express looks up.
    plugin.onLoad({ filter: /[\\/]mime-db[\\/]db\.json$/ }, ({ path }) => {
      const all = JSON.parse(readFileSync(path, 'utf8'));
      return {
        contents: JSON.stringify(Object.fromEntries(MIME_TYPES.map((type) => [type, all[type]]))),
        loader: 'json',
      };
    });
  },
});

/**
 * `FILE?raw` is the text of a script or a style that runs in the browser, compiled.
 * @type {import('esbuild').Plugin}
 */
const forBrowser = {
  name: 'for-browser',
  setup(plugin) {
    plugin.onLoad({ filter: /[\\/]browser[\\/]/ }, async ({ path, suffix }) => {
      if (suffix !== '?raw') return null;
      const { outputFiles } = await build({ entryPoints: [path], minify: true, target: 'es2022', write: false });
      return { contents: outputFiles[0]?.text, loader: 'text' };
    });
  },
};

/**
 * Keeps only which line of portlease's own code each position is from. The whole map is larger than the bundle.
 * @type {(text: string) => string}
 */
function ownLinesOnly(text) {
  /** @type {{ sources: string[], mappings: string }} */
  const map = JSON.parse(text);
  const own = map.sources.filter((file) => file.endsWith('.ts') && !file.includes('node_modules'));
  const sources = ['', ...own];
  const indexes = map.sources.map((file) => Math.max(sources.indexOf(file), 0));
  let last = '';
  const lines = decode(map.mappings).map((segments) =>
    segments.flatMap(([column, source = 0, line = 0]) => {
      const index = indexes[source] ?? 0;
      /** @type {import('@jridgewell/sourcemap-codec').SourceMapSegment} */
      const segment = [column, index, index === 0 ? 0 : line, 0];
      const repeats = last === `${segment.slice(1)}`;
      last = `${segment.slice(1)}`;
      return repeats ? [] : [segment];
    }),
  );
  return JSON.stringify({ version: 3, sources, names: [], mappings: encode(lines) });
}

/**
 * The text of one bundle. It ends with its source map, which shared/util/stack.ts reads.
 * @type {(entry: string, options?: import('esbuild').BuildOptions) => Promise<string>}
 */
export async function bundle(entry, { plugins = [], format = 'cjs', ...options } = {}) {
  const { outputFiles = [], metafile } = await build({
    entryPoints: [entry],
    outfile: 'bundle.js',
    write: false,
    metafile: true,
    format,
    plugins: [...plugins, stubs(UNUSED), forBrowser],
    bundle: true,
    minify: true,
    platform: 'node',
    target: 'node20',
    logLevel: 'warning',
    legalComments: 'eof',
    sourcemap: 'external',
    sourcesContent: false,
    define: {
      'process.env.PORTLEASE_VERSION': JSON.stringify(version),
      ...(format === 'cjs' && { 'import.meta.dirname': '__dirname' }),
    },
    ...options,
  });
  if (metafile) noteLibraries(metafile);
  const [map = '', code = ''] = outputFiles.map(({ text }) => text);
  if (!code.includes('BUNDLE_SOURCE_MAP')) return code;
  return `${code}var BUNDLE_SOURCE_MAP=${JSON.stringify(ownLinesOnly(map))};\n`;
}

/** The framework stays outside, or the functions would register with a second copy of it. */
export const bundleFunctions = () =>
  bundle('functions/index.ts', {
    alias: { 'google-auth-library': './google-auth.cjs' },
    external: ['@google-cloud/functions-framework', './google-auth.cjs'],
  });

/** @type {(plugins?: import('esbuild').Plugin[]) => Promise<string>} */
export const bundleCli = (plugins = []) => bundle('cli/main.ts', { banner: { js: '#!/usr/bin/env node' }, plugins });
