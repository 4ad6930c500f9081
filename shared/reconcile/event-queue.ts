import PQueue from 'p-queue';
import { ApiError } from '../kube/api-error.js';

const CONCURRENCY = 16;
const CONCURRENCY_WHILE_YIELDING = 4;
const MAX_WAITING = 1000;

/**
 * The one queue for all reconciles that events, watches and sweeps start. Each makes only a few calls at a time, so
 * this also caps their sockets. Admission does not go through it, and narrows it while a review is under way.
 */
export class EventQueue {
  private readonly queue = new PQueue({ concurrency: CONCURRENCY });
  private readonly lastOf = new Map<string, Promise<unknown>>();
  private yieldingTo = 0;
  private isSkipped = false;

  /** Urgent work goes first. One at a time skips the queue and narrows it, as an admission does. */
  run<T>(work: () => Promise<T>, urgent = false): Promise<T> {
    if (!urgent || this.isSkipped) return this.queue.add(work, { priority: urgent ? 1 : 0 });
    this.isSkipped = true;
    return this.yieldTo(work()).finally(() => {
      this.isSkipped = false;
    });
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

  async yieldTo<T>(work: Promise<T>): Promise<T> {
    if (this.yieldingTo++ === 0) this.queue.concurrency = CONCURRENCY_WHILE_YIELDING;
    try {
      return await work;
    } finally {
      if (--this.yieldingTo === 0) this.queue.concurrency = CONCURRENCY;
    }
  }
}
