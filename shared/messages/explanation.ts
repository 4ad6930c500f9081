export type Explanation = [cause: string, remedy: string];

/** The words for each code of a union. */
export type Messages<T extends { code: string }> = { [Each in T as Each['code']]: (problem: Each) => Explanation };
