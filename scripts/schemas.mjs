import { writeFileSync } from 'node:fs';
import { Ajv } from 'ajv';
import standalone from 'ajv/dist/standalone/index.js';
import { build } from 'esbuild';

/** @type {() => Promise<Record<string, object>>} */
async function loadSchemas() {
  // Node 20 can't import TypeScript.
  const entryPoints = ['shared/schemas/definitions.ts'];
  const { outputFiles } = await build({ entryPoints, bundle: true, format: 'esm', write: false });
  return (await import(`data:text/javascript,${encodeURIComponent(outputFiles[0]?.text ?? '')}`)).SCHEMAS;
}

/** @type {(schemas: Record<string, object>, names: string[]) => string} */
function validatorsFor(schemas, names) {
  const options = { allowUnionTypes: true, useDefaults: true, verbose: true, inlineRefs: false };
  const ajv = new Ajv({ ...options, schemas, code: { source: true } });
  return standalone.default(ajv, Object.fromEntries(names.map((name) => [name, name])));
}

/** Writes ajv's standalone validators, so that a cold start neither loads ajv's compiler nor runs it. */
export async function compileSchemas() {
  const schemas = await loadSchemas();
  writeFileSync('shared/schemas/validators.cjs', validatorsFor(schemas, Object.keys(schemas)));
  writeFileSync('config.schema.json', `${JSON.stringify(schemas.config, null, 2)}\n`);
}

/**
 * Gives a bundle only these validators. esbuild can't drop the others, which are looked up by name.
 * @type {(names: string[]) => import('esbuild').Plugin}
 */
export const onlyValidators = (names) => ({
  name: 'only-validators',
  setup(plugin) {
    plugin.onLoad({ filter: /validators\.cjs$/ }, async () => ({
      contents: validatorsFor(await loadSchemas(), names),
    }));
  },
});
