import { writeFileSync } from 'node:fs';
import { Ajv } from 'ajv';
import standalone from 'ajv/dist/standalone/index.js';
import { build } from 'esbuild';

/** Writes ajv's standalone validators, so that a cold start neither loads ajv's compiler nor runs it. */
export async function compileSchemas() {
  // Node 20 can't import TypeScript.
  const entryPoints = ['shared/schemas/definitions.ts'];
  const { outputFiles } = await build({ entryPoints, bundle: true, format: 'esm', write: false });
  const { SCHEMAS } = await import(`data:text/javascript,${encodeURIComponent(outputFiles[0]?.text ?? '')}`);

  const options = { allowUnionTypes: true, useDefaults: true, verbose: true, inlineRefs: false };
  const ajv = new Ajv({ ...options, schemas: SCHEMAS, code: { source: true } });
  const exported = Object.fromEntries(Object.keys(SCHEMAS).map((name) => [name, name]));
  writeFileSync('shared/schemas/validators.cjs', standalone.default(ajv, exported));
  writeFileSync('config.schema.json', `${JSON.stringify(SCHEMAS.config, null, 2)}\n`);
}
