import PQueue from 'p-queue';
import { ApiError } from '../kube/api-error.js';

const CONCURRENCY = 16;
const CONCURRENCY_DURING_ADMISSION = 4;
const MAX_WAITING = 1000;

/**
 * The one queue for all reconciles that events, watches and sweeps start. Each makes only a few calls at a time, so
 * this also caps their sockets. Admission does not go through it, and narrows it while a review is under way.
 */
export class EventQueue {
  private readonly queue = new PQueue({ concurrency: CONCURRENCY });
  private readonly lastOf = new Map<string, Promise<unknown>>();
  private admissions = 0;

  run<T>(work: () => Promise<T>, urgent = false): Promise<T> {
    return this.queue.add(work, { priority: urgent ? 1 : 0 });
  }

  /** Runs `work` for a key: at once, or `inTurn` once the work that came last for that key has ended. */
  async track<T>(key: string, work: () => Promise<T>, inTurn: boolean): Promise<T> {
    const turn = (inTurn && this.lastOf.get(key)?.then(work, work)) || work();
    this.lastOf.set(key, turn);
    try {
      return await turn;
    } finally {
      if (this.lastOf.get(key) === turn) this.lastOf.delete(key);
    }
  }

  /** Throws if there is no room for this many more. */
  checkRoom(count: number): void {
    if (this.queue.size + count <= MAX_WAITING) return;
    throw new ApiError(503, `the limit of ${MAX_WAITING} waiting reconciles is reached: send the event again later`);
  }

  async yieldTo<T>(admission: Promise<T>): Promise<T> {
    if (this.admissions++ === 0) this.queue.concurrency = CONCURRENCY_DURING_ADMISSION;
    try {
      return await admission;
    } finally {
      if (--this.admissions === 0) this.queue.concurrency = CONCURRENCY;
    }
  }
}
