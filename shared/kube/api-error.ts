import type { V1StatusCause } from '@kubernetes/client-node';

/** The API server refused a request or, with code 0, did not answer. */
export class ApiError extends Error {
  readonly retryAfterMs: number;
  readonly causes: V1StatusCause[];

  constructor(
    readonly code: number,
    message: string,
    details: { retryAfterMs?: number; causes?: V1StatusCause[] } = {},
  ) {
    super(message);
    this.retryAfterMs = details.retryAfterMs ?? 0;
    this.causes = details.causes ?? [];
  }
}

/** A reply was larger than its request's `maxBytes`, and was not read to its end. */
export class ReplyTooLarge extends Error {}

export function hasCode(error: unknown, ...codes: number[]): error is ApiError {
  return error instanceof ApiError && codes.includes(error.code);
}

/** Whether the same call may succeed if it is repeated. */
export function isRetryable(error: unknown): error is ApiError {
  return error instanceof ApiError && (error.code === 0 || error.code === 429 || error.code >= 500);
}

/** Whether a conditional write failed because its object was changed, created or deleted meanwhile. */
export function isConflict(error: unknown): boolean {
  // A patch whose uid is out of date is refused as a change to an immutable field.
  return (
    hasCode(error, 404, 409) || (hasCode(error, 422) && error.causes.some(({ field }) => field === 'metadata.uid'))
  );
}

/** For `.catch`: returns `undefined` for these status codes, and rethrows any other error. */
export function ignoring(...codes: number[]): (error: unknown) => undefined {
  return (error) => {
    if (!hasCode(error, ...codes)) throw error;
    return undefined;
  };
}

/** Whether validation, a quota, a policy or RBAC refused a write. Repeating it would not help. */
export function isRefusal(error: unknown): error is ApiError {
  return hasCode(error, 400, 403, 413, 422) && !isConflict(error);
}

export function isNamespaceTerminating(error: unknown): boolean {
  return hasCode(error, 403) && error.causes.some(({ reason }) => reason === 'NamespaceTerminating');
}
