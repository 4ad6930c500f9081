import PQueue from 'p-queue';

/** Runs `work` for each key, never twice at once, and again with backoff after a failure. */
export class WorkQueue {
  private readonly queue = new PQueue({ concurrency: 16 });
  /** Retries share a rate limit, so that an API server that has just come back is not flooded. */
  private readonly retries = new PQueue({ intervalCap: 20, interval: 200 });
  /** By key, why it is to run. A key that is running is here too if it must run once more. */
  private readonly waiting = new Map<string, string>();
  private readonly running = new Set<string>();
  private readonly timers = new Map<string, { failures: number; timer: NodeJS.Timeout }>();
  private stopped = false;

  constructor(
    /** May return a time in ms after which to run the key again. */
    private readonly work: (key: string, cause: string) => Promise<number | undefined>,
    private readonly onError: (key: string, error: unknown) => void,
  ) {}

  add(key: string, cause: string): void {
    if (this.waiting.has(key) || this.stopped) return;
    this.waiting.set(key, cause);
    if (!this.running.has(key)) void this.queue.add(() => this.run(key));
  }

  /** Finishes what is running and drops the rest, which the next leader's sweep finds. */
  async stop(): Promise<void> {
    this.stopped = true;
    this.retries.clear();
    this.queue.clear();
    await this.queue.onIdle();
    for (const { timer } of this.timers.values()) clearTimeout(timer);
  }

  private async run(key: string): Promise<void> {
    const cause = this.waiting.get(key) ?? '';
    const last = this.timers.get(key);
    clearTimeout(last?.timer);
    this.timers.delete(key);
    this.waiting.delete(key);
    this.running.add(key);
    try {
      const afterMs = await this.work(key, cause);
      if (afterMs !== undefined) this.addAfter(key, afterMs, 0, 'its timer expired');
    } catch (error) {
      this.onError(key, error);
      const failures = (last?.failures ?? 0) + 1;
      const backoff = Math.min(100 * 2 ** failures, 30_000) * (0.5 + Math.random() / 2);
      this.addAfter(key, backoff, failures, 'the last attempt failed');
    }
    this.running.delete(key);
    if (this.waiting.has(key) && !this.stopped) void this.queue.add(() => this.run(key));
  }

  private addAfter(key: string, ms: number, failures: number, cause: string): void {
    const timer = setTimeout(() => void this.retries.add(() => this.add(key, cause)), ms);
    this.timers.set(key, { failures, timer });
  }
}
