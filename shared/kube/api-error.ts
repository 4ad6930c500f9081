/** The API server said no, or (code 0) did not answer. */
export class ApiError extends Error {
  constructor(
    readonly code: number,
    message: string,
    readonly retryAfterMs = 0,
  ) {
    super(message);
  }
}

export function hasCode(error: unknown, ...codes: number[]): error is ApiError {
  return error instanceof ApiError && codes.includes(error.code);
}

/** The same call may well work in a moment. */
export function isRetryable(error: unknown): error is ApiError {
  return error instanceof ApiError && (error.code === 0 || error.code === 429 || error.code >= 500);
}

/** A conditional write lost: its object was changed, made or deleted meanwhile. */
export function isConflict(error: unknown): boolean {
  // A patch whose uid is out of date is refused as a change to an immutable field.
  return hasCode(error, 404, 409) || (hasCode(error, 422) && error.message.includes('metadata.uid'));
}

/** For `.catch`: these answers give `undefined`, and any other is thrown on. */
export function ignoring(...codes: number[]): (error: unknown) => undefined {
  return (error) => {
    if (!hasCode(error, ...codes)) throw error;
    return undefined;
  };
}
