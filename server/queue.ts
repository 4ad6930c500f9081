import PQueue from 'p-queue';

/** Runs `work` for each key, one run a key at a time, and after a failure again with growing pauses. */
export class RetryQueue {
  private readonly queue = new PQueue({ concurrency: 16 });
  /** Retries share a budget, so that an API server that is just back is not flooded. */
  private readonly retries = new PQueue({ intervalCap: 20, interval: 200 });
  private readonly states = new Map<string, 'waiting' | 'running' | 'again'>();
  private readonly failures = new Map<string, { count: number; timer: NodeJS.Timeout }>();
  private stopped = false;

  constructor(
    private readonly work: (key: string) => Promise<void>,
    private readonly onError: (key: string, error: unknown) => void,
  ) {}

  add(key: string): void {
    const state = this.states.get(key);
    if (state === 'running') this.states.set(key, 'again');
    if (state || this.stopped) return;
    this.states.set(key, 'waiting');
    void this.queue.add(() => this.run(key));
  }

  /** Finishes what is running and drops the rest, which the next leader's sweep finds. */
  async stop(): Promise<void> {
    this.stopped = true;
    this.retries.clear();
    this.queue.clear();
    await this.queue.onIdle();
    for (const { timer } of this.failures.values()) clearTimeout(timer);
  }

  private async run(key: string): Promise<void> {
    this.states.set(key, 'running');
    const failed = this.failures.get(key);
    clearTimeout(failed?.timer);
    this.failures.delete(key);
    try {
      await this.work(key);
    } catch (error) {
      this.onError(key, error);
      const count = (failed?.count ?? 0) + 1;
      const pause = Math.min(100 * 2 ** count, 30_000) * (0.5 + Math.random() / 2);
      this.failures.set(key, { count, timer: setTimeout(() => void this.retries.add(() => this.add(key)), pause) });
    }
    const again = this.states.get(key) === 'again';
    this.states.delete(key);
    if (again) this.add(key);
  }
}
