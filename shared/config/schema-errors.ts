import type { ErrorObject } from 'ajv';
import { distance } from 'fastest-levenshtein';
import { quote } from '../util/errors.js';
import type { FieldPath } from './documents.js';

const TYPE_WORDS: Record<string, string> = {
  boolean: 'true or false',
  string: 'text (put it in quotes)',
  integer: 'a whole number',
  array: 'a list, such as [a, b]',
  object: 'a map of keys and values',
};

function nearest(word: string, names: string[]): string | undefined {
  const typed = word.toLowerCase().slice(0, 64);
  const letters = (text: string): string => [...text].sort().join('');
  // The second term makes two swapped letters count for less than two wrong ones.
  const gap = (name: string): number => distance(typed, name) + distance(letters(typed), letters(name));
  return names.toSorted((a, b) => gap(a.toLowerCase()) - gap(b.toLowerCase()))[0];
}

/** A schema error in a user's words. */
export function describeSchemaError(error: ErrorObject): { path: FieldPath; message: string } {
  const path = error.instancePath
    .split('/')
    .slice(1)
    .map((step) => step.replaceAll('~1', '/').replaceAll('~0', '~'));
  const { params, parentSchema } = error;
  switch (error.keyword) {
    case 'additionalProperties': {
      const meant = nearest(params.additionalProperty, Object.keys(parentSchema?.properties ?? {}));
      return { path: [...path, params.additionalProperty], message: `there is no such field. Did you mean ${meant}?` };
    }
    case 'enum': {
      const allowed = (params.allowedValues as unknown[]).map(String);
      const given = `${error.data}`;
      return {
        path,
        message: `${quote(given)} is not one of ${allowed.join(', ')}. Did you mean ${nearest(given, allowed)}?`,
      };
    }
    case 'type':
      return {
        path,
        message: `it must be ${[params.type]
          .flat()
          .map((type: string) => TYPE_WORDS[type])
          .join(', or ')}`,
      };
    case 'pattern':
      return {
        path,
        message: `${quote(`${error.data}`)} has the wrong form. ${parentSchema?.description ?? ''}`.trim(),
      };
    case 'minItems':
      return { path, message: 'it needs at least one entry' };
    default:
      return { path, message: `it ${error.message}` };
  }
}
