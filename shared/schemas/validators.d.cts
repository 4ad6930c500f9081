import type { ValidateFunction } from 'ajv';

declare const validators: Record<keyof typeof import('./definitions.js').SCHEMAS, ValidateFunction>;
export = validators;
