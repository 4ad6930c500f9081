// A custom resource may be installed with no schema, so nothing here trusts its shape.
export type Fields = Record<string, unknown>;

function fieldsIn(value: unknown): Fields[] {
  return [value].flat().filter((each): each is Fields => typeof each === 'object' && each !== null);
}

/** The objects at the end of this path of fields. Each step may be an object or a list of them. */
export function objectsAt(object: unknown, ...path: string[]): Fields[] {
  return path.reduce((found, field) => found.flatMap((each) => fieldsIn(each[field])), fieldsIn(object));
}

export function textsIn(objects: Fields[], field: string): string[] {
  return objects.flatMap((each) => each[field]).filter((value) => typeof value === 'string');
}
