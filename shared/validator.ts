// Only for running from source. The build swaps this module for its results: see scripts/precompile.mjs.
import { Ajv, type ValidateFunction } from 'ajv';

export const ajv: Ajv = new Ajv({ allowUnionTypes: true, verbose: true, inlineRefs: false, code: { source: true } });

export function validatorFor<T>(definition: object): ValidateFunction<T> {
  return ajv.compile<T>(definition);
}
