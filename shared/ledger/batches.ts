import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { ApiError, isConflict, isPassing } from '../kube/api-error.js';
import { messageOf } from '../leasing/input-error.js';

export interface Job<Task> {
  task: Task;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

/**
 * Reads, decides for every job, writes, and settles them. Jobs that it leaves unsettled, or throws on, go into the
 * next round. It returns how long to pause so that more can gather.
 */
export type Round<Task> = (jobs: Job<Task>[]) => Promise<number>;

/** Optimistic concurrency with group commit: one round at a time, shared by all who are waiting. */
export class Batches<Task> {
  private readonly open = new Set<Job<Task>>();
  private running = false;
  private lastError: unknown;

  constructor(
    private readonly round: Round<Task>,
    private readonly onConflict: () => void = () => {},
  ) {}

  get waiting(): number {
    return this.open.size;
  }

  submit<Result>(task: Task, deadline: number): Promise<Result> {
    return new Promise((resolve, reject) => {
      const settle = (finish: () => void): void => {
        clearTimeout(timer);
        this.open.delete(job);
        finish();
      };
      const job: Job<Task> = {
        task,
        resolve: (result) => settle(() => resolve(result as Result)),
        reject: (error) => settle(() => reject(error)),
      };
      const timer = setTimeout(() => {
        const cause = this.lastError ? messageOf(this.lastError) : 'the API server is slow';
        job.reject(new ApiError(0, `the ledger was not reached in time: ${cause}`));
      }, deadline - Date.now());
      this.open.add(job);
      if (!this.running) void this.run();
    });
  }

  private async run(): Promise<void> {
    this.running = true;
    let failures = 0;
    await nextTurn();
    while (this.open.size > 0) {
      const jobs = [...this.open];
      const began = performance.now();
      let pause = 0;
      try {
        pause = await this.round(jobs);
        failures = 0;
        this.lastError = undefined;
      } catch (error) {
        this.lastError = error;
        if (isConflict(error)) this.onConflict();
        else if (!isPassing(error)) for (const job of jobs) job.reject(error);
        // Scaled by the round, since that is how long a rival needs to get through.
        const window = Math.min(Math.max(performance.now() - began, 5) * 2 ** failures++, 500);
        pause = Math.random() * window + (isPassing(error) ? Math.min(error.retryAfterMs, 2000) : 0);
      }
      if (pause > 0) await sleep(pause);
    }
    this.running = false;
  }
}
