import type { Clock } from '../clock.js';

/** Lets concurrent callers share calls. Each gets the result of a call that began after it asked. */
export function coalesced<T>(call: () => Promise<T>): () => Promise<T> {
  let last: Promise<unknown> = Promise.resolve();
  let next: Promise<T> | undefined;
  return () => {
    if (!next) {
      next = last.then(() => {
        next = undefined;
        return call();
      });
      last = next.then(
        () => {},
        () => {},
      );
    }
    return next;
  };
}

/** A value that is read again when it is asked for and too old. It needs no timer, as a cloud function has none. */
export class Cached<T> {
  private entry?: { value: Promise<T>; at: number };

  constructor(
    private readonly clock: Clock,
    private readonly maxAgeMs: number,
    private readonly read: () => Promise<T>,
  ) {}

  get(): Promise<T> {
    // The wall clock, since a monotonic one may stand still while a function is frozen.
    if (this.entry && Math.abs(this.clock.now() - this.entry.at) < this.maxAgeMs) return this.entry.value;
    const entry = { at: this.clock.now(), value: this.read() };
    this.entry = entry;
    entry.value.catch(() => {
      if (this.entry === entry) this.forget();
    });
    return entry.value;
  }

  forget(): void {
    this.entry = undefined;
  }
}
