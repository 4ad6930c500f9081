import { ApiError } from '../kube/api-error.js';
import { splitKey } from '../kube/service.js';
import type { Clock } from '../util/clock.js';
import { delay } from '../util/clock.js';
import { NamespaceTurns } from './namespace-turns.js';

const CONCURRENCY = 16;
const CONCURRENCY_WHILE_YIELDING = 4;
const MAX_WAITING = 1000;
/** Timers that are due together are spread out, so that an API server that has just come back is not flooded. */
const TIMER_SPACING_MS = 10;

export interface TaskOptions {
  /** It goes ahead of a backlog. */
  urgent?: boolean;
  /** It waits for other tasks, so it must not take a slot that they need. */
  coordinates?: boolean;
}

/** Work that is tried until it succeeds. It may return a time in ms after which to run again. */
export interface Recurring extends TaskOptions {
  run(cause: string): Promise<number | undefined>;
  onError(error: unknown): void;
  /** Ends its retries and timers. */
  signal: AbortSignal;
}

interface Task extends TaskOptions {
  key: string;
  namespace: string;
  start(): Promise<void>;
}

/**
 * The one queue for all work that events, watches and sweeps start. Work for one key never runs twice at once. Each task
 * makes only a few calls at a time, so this also caps their sockets. Namespaces take turns.
 */
export class WorkQueue {
  /** By namespace, in the order of their turns. Each namespace's oldest task comes first. */
  private readonly waiting = new Map<string, Set<Task>>();
  private waitingCount = 0;
  /** By namespace, the number of its tasks that are running. */
  private readonly busy = new Map<string, number>();
  readonly turns: NamespaceTurns;
  /** The newest last. */
  private readonly urgent: Task[] = [];
  private readonly running = new Map<string, Promise<void>>();
  /** The keys for which recurring work is waiting, and those that have a timer. */
  private readonly scheduled = new Set<string>();
  private readonly timers = new Map<string, { failures: number; cancel(): void }>();
  private slotsInUse = 0;
  private yieldingTo = 0;
  private lastWasUrgent = false;
  private isSkipped = false;
  private nextTimerAt = 0;

  constructor(private readonly clock: Clock) {
    this.turns = new NamespaceTurns(clock);
  }

  run<T>(key: string, work: () => Promise<T>, options: TaskOptions = {}): Promise<T> {
    return new Promise((resolve, reject) => {
      const namespace = key.includes('/') ? splitKey(key).namespace : '';
      const inTurn = (): Promise<T> =>
        options.coordinates ? delay(this.clock, 0).then(work) : this.turns.take(namespace, work);
      const task = { ...options, key, namespace, start: () => inTurn().then(resolve, reject) };
      this.waiting.set(namespace, (this.waiting.get(namespace) ?? new Set<Task>()).add(task));
      this.waitingCount++;
      if (options.urgent) this.urgent.push(task);
      if (options.coordinates && !this.running.has(key)) this.start(task);
      else this.startWaiting();
    });
  }

  /** Runs the work soon, unless it is waiting already, and again with backoff after a failure. */
  schedule(key: string, cause: string, work: Recurring): void {
    if (this.scheduled.has(key) || work.signal.aborted) return;
    this.scheduled.add(key);
    void this.run(key, () => this.runRecurring(key, cause, work), work);
  }

  /** Waits for what is running, and cancels the timers. Recurring work whose signal has aborted does not start. */
  async settle(): Promise<void> {
    await Promise.all(this.running.values());
    for (const { cancel } of this.timers.values()) cancel();
    this.timers.clear();
  }

  /** Throws if there is no room for this many more. */
  checkRoom(count: number): void {
    if (this.waitingCount - this.scheduled.size + count <= MAX_WAITING) return;
    throw new ApiError(503, `the limit of ${MAX_WAITING} waiting reconciles is reached: send the event again later`);
  }

  /** Runs a review in its namespace's turn. It needs no slot, and narrows the queue. */
  review<T>(namespace: string, work: () => Promise<T>, isLarge = false): Promise<T> {
    return this.yieldTo(this.turns.take(namespace, work, isLarge));
  }

  /** Narrows the queue until `work` is done. */
  private async yieldTo<T>(work: Promise<T>): Promise<T> {
    this.yieldingTo++;
    try {
      return await work;
    } finally {
      this.yieldingTo--;
      this.startWaiting();
    }
  }

  private startWaiting(): void {
    for (let task = this.next(); task; task = this.next()) this.start(task);
  }

  /** The newest urgent task and the oldest of all take turns, so that a backlog neither delays the one nor starves. */
  private next(): Task | undefined {
    const hasSlot = this.slotsInUse < (this.yieldingTo > 0 ? CONCURRENCY_WHILE_YIELDING : CONCURRENCY);
    // One urgent task at a time needs no slot.
    if (!this.isSkipped || (hasSlot && !this.lastWasUrgent)) {
      const urgent = this.newestUrgent();
      if (urgent) return urgent;
    }
    // A namespace with nothing running does not wait for another's slots, up to twice their number.
    for (const [namespace, tasks] of this.waiting) {
      if (!hasSlot && (this.busy.has(namespace) || this.slotsInUse >= 2 * CONCURRENCY)) continue;
      for (const task of tasks) if (!this.running.has(task.key)) return task;
    }
    return undefined;
  }

  private newestUrgent(): Task | undefined {
    for (let task = this.urgent.pop(); task; task = this.urgent.pop())
      if (this.waiting.get(task.namespace)?.has(task) && !this.running.has(task.key)) return task;
    return undefined;
  }

  private start(task: Task): void {
    const skips = task.urgent === true && !this.isSkipped;
    const slots = skips || task.coordinates ? 0 : 1;
    const { namespace } = task;
    const others = this.waiting.get(namespace);
    others?.delete(task);
    this.waiting.delete(namespace);
    if (others?.size) this.waiting.set(namespace, others);
    this.waitingCount--;
    const count = (change: number): void => {
      const running = (this.busy.get(namespace) ?? 0) + change;
      if (running > 0) this.busy.set(namespace, running);
      else this.busy.delete(namespace);
    };
    count(1);
    this.slotsInUse += slots;
    this.isSkipped ||= skips;
    if (slots > 0) this.lastWasUrgent = task.urgent === true;
    const finish = (): void => {
      this.running.delete(task.key);
      this.slotsInUse -= slots;
      count(-1);
      if (skips) this.isSkipped = false;
      this.startWaiting();
    };
    this.running.set(task.key, (skips ? this.yieldTo(task.start()) : task.start()).then(finish));
  }

  private async runRecurring(key: string, cause: string, work: Recurring): Promise<void> {
    const last = this.timers.get(key);
    last?.cancel();
    this.timers.delete(key);
    this.scheduled.delete(key);
    if (work.signal.aborted) return;
    const again = { ...work, urgent: false };
    try {
      const afterMs = await work.run(cause);
      if (afterMs !== undefined) this.scheduleAfter(key, afterMs, 0, 'its timer expired', again);
    } catch (error) {
      work.onError(error);
      const failures = (last?.failures ?? 0) + 1;
      const backoff = Math.min(100 * 2 ** failures, 30_000) * (0.5 + this.clock.random() / 2);
      this.scheduleAfter(key, backoff, failures, 'the last attempt failed', again);
    }
  }

  private scheduleAfter(key: string, ms: number, failures: number, cause: string, work: Recurring): void {
    const { clock } = this;
    const onDue = (): void => {
      this.nextTimerAt = Math.max(this.nextTimerAt + TIMER_SPACING_MS, clock.now());
      timer.cancel = clock.after(this.nextTimerAt - clock.now(), () => this.schedule(key, cause, work));
    };
    const timer = { failures, cancel: clock.after(ms, onDue) };
    this.timers.set(key, timer);
  }
}
