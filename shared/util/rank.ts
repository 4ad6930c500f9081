/** A key to sort by, from drawbacks in the order of their weight. The best sorts first. */
export function rankOf(drawbacks: unknown[]): string {
  return drawbacks.map((applies) => (applies ? 1 : 0)).join('');
}
