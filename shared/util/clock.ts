/** Time and randomness. Everything in `shared/` gets them from here, so that a simulation can supply its own. */
export interface Clock {
  /** Milliseconds since 1970. */
  now(): number;
  /** Calls `callback` after `ms`, unless the function that this returns is called first. */
  after(ms: number, callback: () => void): () => void;
  /** From 0 up to 1. */
  random(): number;
}

export const systemClock: Clock = {
  now: Date.now,
  random: Math.random,
  after(ms, callback) {
    // setTimeout would wait a whole millisecond.
    if (ms <= 0) return clearImmediate.bind(undefined, setImmediate(callback));
    return clearTimeout.bind(undefined, setTimeout(callback, ms));
  },
};

/** Resolves early when `signal` aborts. */
export function delay(clock: Clock, ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const finish = (): void => {
      cancel();
      signal?.removeEventListener('abort', finish);
      resolve();
    };
    const cancel = clock.after(signal?.aborted ? 0 : ms, finish);
    signal?.addEventListener('abort', finish);
  });
}

/** The result of `work`, or of `onTimeout` if `work` takes longer than `ms`. */
export function within<T>(clock: Clock, ms: number, work: Promise<T>, onTimeout: () => T | Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const cancel = clock.after(ms, () => resolve(onTimeout()));
    work.then(resolve, reject).finally(cancel);
  });
}

/** For a long loop. Awaiting the function that this returns lets other requests run if 20 ms have passed without a break. */
export function pacer(clock: Clock): () => Promise<void> {
  let since = clock.now();
  return async () => {
    if (clock.now() - since < 20) return;
    await delay(clock, 0);
    since = clock.now();
  };
}
