/** Something that a person wrote is wrong. The message names the cause and the remedy; a retry can't help. */
export class InputError extends Error {}

/** A user's text as it goes into a message: quoted, on one line, and short. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 60 ? `${text.slice(0, 57)}...` : text);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
