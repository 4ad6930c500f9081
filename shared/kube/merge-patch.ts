/**
 * Whether merge-patching `actual` with `wanted` would change nothing. `null` means absent, and fields that the
 * API server or others added don't count.
 */
export function satisfiesPatch(actual: unknown, wanted: unknown): boolean {
  if (wanted === undefined) return true;
  if (wanted === null) return actual === undefined || actual === null;
  if (Array.isArray(wanted)) {
    const items = actual ?? [];
    return (
      Array.isArray(items) &&
      items.length === wanted.length &&
      wanted.every((item, index) => satisfiesPatch(items[index], item))
    );
  }
  if (typeof wanted !== 'object') return actual === wanted;
  const fields = (actual ?? {}) as Record<string, unknown>;
  return Object.entries(wanted).every(([key, value]) => satisfiesPatch(fields[key], value));
}

/** A merge patch that turns the map `actual` into just `wanted`. */
export function replacingMap(
  wanted: Record<string, string> = {},
  actual: Record<string, string> = {},
): Record<string, string | null> {
  return { ...Object.fromEntries(Object.keys(actual).map((key) => [key, null])), ...wanted };
}
