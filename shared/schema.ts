import type { ErrorObject, ValidateFunction } from 'ajv';
import { InputError } from './errors.js';
import { validatorFor } from './validator.js';

/** Make each one at the top level of a module in `shared/`, where the build finds it and compiles it ahead of time. */
export class Schema<T> {
  private compiled?: ValidateFunction<T>;

  constructor(private readonly definition: object) {}

  firstError(value: unknown): ErrorObject | undefined {
    this.compiled ??= validatorFor<T>(this.definition);
    return this.compiled(value) ? undefined : this.compiled.errors?.[0];
  }

  /** `what` completes "This is not ...". */
  check(value: unknown, what: string): T {
    const error = this.firstError(value);
    if (error) throw new InputError(`this is not ${what}: ${error.instancePath || 'it'} ${error.message}`);
    return value as T;
  }
}

export function parseJson(text: Buffer | string, what: string): unknown {
  try {
    return JSON.parse(text.toString().replace(/^\uFEFF/, ''));
  } catch {
    throw new InputError(`this is not ${what}: it is not JSON`);
  }
}
