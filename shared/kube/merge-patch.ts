/**
 * Whether `actual` is what merge-patching it with `wanted` would leave: `null` means absent, and fields that the
 * API server or others added don't count.
 */
export function contains(actual: unknown, wanted: unknown): boolean {
  if (wanted === undefined) return true;
  if (wanted === null) return actual === undefined || actual === null;
  if (Array.isArray(wanted)) {
    const items = actual ?? [];
    return (
      Array.isArray(items) &&
      items.length === wanted.length &&
      wanted.every((item, index) => contains(items[index], item))
    );
  }
  if (typeof wanted !== 'object') return actual === wanted;
  const fields = (actual ?? {}) as Record<string, unknown>;
  return Object.entries(wanted).every(([key, value]) => contains(fields[key], value));
}

/** A merge patch that turns the map `actual` into just `wanted`. */
export function exactly(
  wanted: Record<string, string> = {},
  actual: Record<string, string> = {},
): Record<string, string | null> {
  return { ...Object.fromEntries(Object.keys(actual).map((key) => [key, null])), ...wanted };
}
