import type { ErrorObject } from 'ajv';
import type { FromSchema } from 'json-schema-to-ts';
import { InputError } from '../util/errors.js';
import type { SCHEMAS } from './definitions.js';
import validators from './validators.cjs';

type SchemaName = keyof typeof SCHEMAS;

type Types = { [Name in SchemaName]: FromSchema<(typeof SCHEMAS)[Name]> };

/** The type of a value that has passed this schema. */
export type Valid<Name extends SchemaName> = Types[Name];

/** Also fills the schema's defaults into `value`. */
export function schemaError(name: SchemaName, value: unknown): ErrorObject | undefined {
  const validator = validators[name];
  return validator(value) ? undefined : validator.errors?.[0];
}

/** `what` completes "this is not ...". */
export function validate<Name extends SchemaName>(name: Name, value: unknown, what: string): NoInfer<Valid<Name>> {
  const error = schemaError(name, value);
  if (error) throw new InputError(`this is not ${what}: ${error.instancePath || 'it'} ${error.message}`);
  return value as Valid<Name>;
}
