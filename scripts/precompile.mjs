// Compiles the JSON Schemas at build time, so that a cold start neither loads ajv's compiler nor runs it.
import { readdirSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { build } from 'esbuild';

/** Loads each module that makes a `Schema`, with a class in its place that compiles at once and keeps the code. */
const RECORDER = `
  import standalone from 'ajv/dist/standalone';
  import { ajv } from './validator.js';
  export { parseJson } from './schema.ts';
  export const compiled = new Map();
  export class Schema {
    constructor(definition) {
      compiled.set(JSON.stringify(definition), standalone(ajv, ajv.compile(definition)));
    }
  }`;

/** @type {() => Promise<Map<string, string>>} */
async function compileAll() {
  const users = readdirSync('shared', { recursive: true, encoding: 'utf8' }).filter(
    (file) => file.endsWith('.ts') && readFileSync(`shared/${file}`, 'utf8').includes('new Schema'),
  );
  const imports = users.map((file) => `import ${JSON.stringify(`./${file}`)};`).join('');
  const { outputFiles } = await build({
    stdin: { contents: `${imports} export { compiled } from './schema.js';`, resolveDir: 'shared' },
    bundle: true,
    platform: 'node',
    write: false,
    plugins: [
      {
        name: 'record-schemas',
        setup(plugin) {
          plugin.onResolve({ filter: /^\.\.?\/(\.\.\/)*schema\.js$/ }, () => ({
            path: 'schema',
            namespace: 'recorder',
          }));
          plugin.onLoad({ filter: /./, namespace: 'recorder' }, () => ({ contents: RECORDER, resolveDir: 'shared' }));
        },
      },
    ],
  });
  const module = { exports: { compiled: new Map() } };
  new Function('module', 'require', outputFiles[0]?.text ?? '')(module, createRequire(import.meta.url));
  return module.exports.compiled;
}

/** @type {() => Promise<import('esbuild').Plugin>} */
export async function precompiledSchemas() {
  const entries = [...(await compileAll())].map(
    ([definition, code]) => `${JSON.stringify(definition)}(module) { ${code}; return module.exports; }`,
  );
  const contents = `
    const validators = { ${entries.join(',')} };
    export const validatorFor = (definition) => validators[JSON.stringify(definition)]({});`;
  return {
    name: 'precompiled-schemas',
    setup: (plugin) => plugin.onLoad({ filter: /shared[\\/]validator\.ts$/ }, () => ({ contents })),
  };
}
