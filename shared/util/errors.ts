/** Something that a person wrote is wrong. The message names the cause and the remedy; a retry can't help. */
export class InputError extends Error {}

/** A user's text as it goes into a message: quoted, on one line, and short. */
export function quote(text: string): string {
  return escapeInvisible(JSON.stringify(text.length > 60 ? `${text.slice(0, 57)}...` : text));
}

/**
 * Writes control and formatting characters, which can steer a terminal or reorder a line, as `\uXXXX`. Line feeds
 * stay. JSON is still valid afterwards, and has the same value.
 */
export function escapeInvisible(text: string): string {
  const escaped = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return text.replace(/(?!\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) => character.split('').map(escaped).join(''));
}

/** Text from the cluster as it may go on one line of a terminal. */
export function printable(text: string): string {
  return escapeInvisible(text.replace(/(?:(?=\p{ASCII})\p{Cc})+/gu, ' '));
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
