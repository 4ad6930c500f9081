import type { Clock } from '../clock.js';

/** Well within the hour for which the API server keeps an Event. */
const FORGET_AFTER_MS = 600_000;

/** The Events that were lately seen to exist. Losing this in a restart costs only a read for each. */
export class RecordedEvents {
  /** By path, the oldest first. */
  private readonly seenAt = new Map<string, number>();

  constructor(private readonly clock: Clock) {}

  has(path: string): boolean {
    for (const [each, at] of this.seenAt) {
      if (this.clock.now() - at < FORGET_AFTER_MS) break;
      this.seenAt.delete(each);
    }
    return this.seenAt.has(path);
  }

  add(path: string): void {
    if (!this.has(path)) this.seenAt.set(path, this.clock.now());
  }
}
