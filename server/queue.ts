import type { Clock } from '../shared/clock.js';
import { delay } from '../shared/clock.js';

const CONCURRENCY = 16;
/** Timers that are due together are spread out, so that an API server that has just come back is not flooded. */
const TIMER_SPACING_MS = 10;

interface Work {
  /** May return a time in ms after which to run the key again. */
  run(key: string, cause: string, urgent: boolean): Promise<number | undefined>;
  onError(key: string, error: unknown): void;
}

/** Runs the work for each key, never twice at once, and again with backoff after a failure. */
export class WorkQueue {
  /** By key, why it is to run, the oldest first. A key that is running is here too if it must run once more. */
  private readonly waiting = new Map<string, string>();
  /** The newest last. */
  private readonly urgent: string[] = [];
  private readonly running = new Map<string, Promise<void>>();
  private readonly timers = new Map<string, { failures: number; cancel(): void }>();
  private lastWasUrgent = false;
  private nextTimerAt = 0;
  private stopped = false;

  constructor(
    private readonly clock: Clock,
    private readonly work: Work,
  ) {}

  add(key: string, cause: string, urgent = false): void {
    if (this.waiting.has(key) || this.stopped) return;
    this.waiting.set(key, cause);
    if (urgent) this.urgent.push(key);
    this.startNext();
  }

  /** Finishes what is running and drops the rest, which the next leader's sweep finds. */
  async stop(): Promise<void> {
    this.stopped = true;
    await Promise.all(this.running.values());
    for (const { cancel } of this.timers.values()) cancel();
  }

  /** Takes the newest urgent key and the oldest of all in turn, so that a backlog neither delays the one nor starves. */
  private startNext(): void {
    if (this.stopped || this.running.size >= CONCURRENCY) return;
    const isReady = (key: string): boolean => this.waiting.has(key) && !this.running.has(key);
    let key: string | undefined;
    while (key === undefined && this.urgent.length > 0 && !(this.lastWasUrgent && this.waiting.size > 1)) {
      const newest = this.urgent.pop();
      if (newest !== undefined && isReady(newest)) key = newest;
    }
    this.lastWasUrgent = key !== undefined;
    for (const oldest of key === undefined ? this.waiting.keys() : []) {
      if (!isReady(oldest)) continue;
      key = oldest;
      break;
    }
    if (key !== undefined) this.running.set(key, this.run(key, this.lastWasUrgent));
  }

  private async run(key: string, urgent: boolean): Promise<void> {
    const cause = this.waiting.get(key) ?? '';
    const last = this.timers.get(key);
    last?.cancel();
    this.timers.delete(key);
    this.waiting.delete(key);
    // Work that a cache answers does no I/O, so a long run of it would keep requests out.
    await delay(this.clock, 0);
    try {
      const afterMs = await this.work.run(key, cause, urgent);
      if (afterMs !== undefined) this.addAfter(key, afterMs, 0, 'its timer expired');
    } catch (error) {
      this.work.onError(key, error);
      const failures = (last?.failures ?? 0) + 1;
      const backoff = Math.min(100 * 2 ** failures, 30_000) * (0.5 + this.clock.random() / 2);
      this.addAfter(key, backoff, failures, 'the last attempt failed');
    }
    this.running.delete(key);
    this.startNext();
  }

  private addAfter(key: string, ms: number, failures: number, cause: string): void {
    const { clock } = this;
    const onDue = (): void => {
      this.nextTimerAt = Math.max(this.nextTimerAt + TIMER_SPACING_MS, clock.now());
      timer.cancel = clock.after(this.nextTimerAt - clock.now(), () => this.add(key, cause));
    };
    const timer = { failures, cancel: clock.after(ms, onDue) };
    this.timers.set(key, timer);
  }
}
