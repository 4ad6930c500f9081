import { Ajv, type ErrorObject, type ValidateFunction } from 'ajv';
import { InputError } from './leasing/input-error.js';

let ajv: Ajv | undefined;

/** A JSON Schema that is compiled at first use, so that a cold start pays only for those it needs. */
export class Schema<T> {
  private compiled?: ValidateFunction<T>;

  constructor(private readonly definition: object) {}

  firstError(value: unknown): ErrorObject | undefined {
    ajv ??= new Ajv({
      meta: false,
      inlineRefs: false,
      validateSchema: false,
      allowUnionTypes: true,
      verbose: true,
      code: { optimize: false },
    });
    this.compiled ??= ajv.compile<T>(this.definition);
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
