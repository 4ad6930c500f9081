import { ApiError } from '../kube/api-error.js';
import { splitKey } from '../kube/service.js';
import type { Clock } from '../util/clock.js';
import { delay } from '../util/clock.js';

const MAX_TASKS = 32;
const MAX_TASKS_PER_NAMESPACE = 16;
/** While a review, an urgent task or another namespace's work is under way, both limits are this many times smaller. */
const NARROWING = 4;
const MAX_WAITING = 1000;
/** A namespace that has this much work, waiting or under way, is busy, and its reviews let a quiet namespace go first. */
const BUSY = MAX_TASKS_PER_NAMESPACE / NARROWING;
/** Long enough for a Service to get its address, and so short that one which hangs stops nobody. */
const GIVE_WAY_MS = 250;
/** One step of a Service's way follows another after a short gap, such as a watch's delay. */
const GAP_MS = 40;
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
  /** By namespace: how many slots it uses, and how many tasks and reviews it has under way. */
  private readonly slots = new Map<string, number>();
  private readonly underWay = new Map<string, number>();
  /** By namespace: how many of its reviews are letting another namespace go first. */
  private readonly givingWay = new Map<string, number>();
  /** By namespace: the end of its last large review. */
  private readonly largeReviews = new Map<string, Promise<unknown>>();
  /** The newest last. */
  private readonly urgent: Task[] = [];
  private readonly running = new Map<string, Promise<void>>();
  /** The keys for which recurring work is waiting, and those that have a timer. */
  private readonly scheduled = new Set<string>();
  private readonly timers = new Map<string, { failures: number; cancel(): void }>();
  private lastIdle = { namespace: '', at: Number.NEGATIVE_INFINITY };
  private slotsInUse = 0;
  private yieldingTo = 0;
  private lastWasUrgent = false;
  private isSkipped = false;
  private nextTimerAt = 0;

  constructor(private readonly clock: Clock) {}

  /** How many tasks wait for their turn. */
  get depth(): number {
    return this.waitingCount;
  }

  /** Whether several namespaces have work under way. */
  get isContended(): boolean {
    return this.underWay.size > 1;
  }

  run<T>(key: string, work: () => Promise<T>, options: TaskOptions = {}): Promise<T> {
    return new Promise((resolve, reject) => {
      const namespace = key.includes('/') ? splitKey(key).namespace : '';
      const inTurn = (): Promise<T> =>
        options.coordinates ? delay(this.clock, 0).then(work) : this.counted(namespace, work);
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

  /** A review needs no slot, and narrows the queue. A namespace's large ones run one at a time, since each stalls all. */
  review<T>(namespace: string, work: () => Promise<T>, isLarge = false): Promise<T> {
    const earlier = isLarge ? this.largeReviews.get(namespace) : undefined;
    const isBusy = (): boolean => earlier !== undefined || this.isBusy(namespace);
    const result = (earlier ?? Promise.resolve()).then(async () => {
      const { clock } = this;
      const until = clock.now() + GIVE_WAY_MS;
      while (isBusy() && clock.now() < until && this.hasQuietWorkBeside(namespace)) {
        count(this.givingWay, namespace, 1);
        await delay(clock, 10);
        count(this.givingWay, namespace, -1);
      }
      return this.counted(namespace, work);
    });
    if (isLarge) {
      const forget = (): void =>
        void (this.largeReviews.get(namespace) === ended && this.largeReviews.delete(namespace));
      const ended: Promise<void> = result.then(forget, forget);
      this.largeReviews.set(namespace, ended);
    }
    return this.yieldTo(result);
  }

  /** Work that waits counts too. Or a flood would stop being busy as soon as it gave way, and go on at once. */
  private isBusy(namespace: string): boolean {
    const waiting = (this.waiting.get(namespace)?.size ?? 0) + (this.givingWay.get(namespace) ?? 0);
    return (this.underWay.get(namespace) ?? 0) + waiting >= BUSY;
  }

  /** Whether another namespace, which is not busy, has work under way or had some a moment ago. */
  private hasQuietWorkBeside(namespace: string): boolean {
    if (this.lastIdle.namespace !== namespace && this.clock.now() - this.lastIdle.at < GAP_MS) return true;
    return [...this.underWay.keys()].some((other) => other !== namespace && !this.isBusy(other));
  }

  private async counted<T>(namespace: string, work: () => Promise<T>): Promise<T> {
    count(this.underWay, namespace, 1);
    try {
      // Work that a cache answers does no I/O, so without this break a run of it would keep other requests out.
      await delay(this.clock, 0);
      return await work();
    } finally {
      count(this.underWay, namespace, -1);
      if (!this.underWay.has(namespace)) this.lastIdle = { namespace, at: this.clock.now() };
    }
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
    const narrowing = this.yieldingTo > 0 || this.isContended ? NARROWING : 1;
    const hasFreeSlot = this.slotsInUse < MAX_TASKS / narrowing;
    const hasSlot = (namespace: string): boolean =>
      hasFreeSlot && (this.slots.get(namespace) ?? 0) < MAX_TASKS_PER_NAMESPACE / narrowing;
    // One urgent task at a time needs no slot.
    const urgent = this.newestUrgent();
    if (urgent && (!this.isSkipped || (hasSlot(urgent.namespace) && !this.lastWasUrgent))) return urgent;
    return hasFreeSlot ? this.nextInTurn(hasSlot) : undefined;
  }

  /** The oldest task that can start, of the first namespace that has one. */
  private nextInTurn(hasSlot: (namespace: string) => boolean): Task | undefined {
    for (const [namespace, tasks] of this.waiting) {
      if (!hasSlot(namespace)) continue;
      for (const task of tasks) if (!this.running.has(task.key)) return task;
    }
    return undefined;
  }

  private newestUrgent(): Task | undefined {
    for (let task = this.urgent.at(-1); task; task = this.urgent.at(-1)) {
      if (this.waiting.get(task.namespace)?.has(task) && !this.running.has(task.key)) return task;
      this.urgent.pop();
    }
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
    count(this.slots, namespace, slots);
    this.slotsInUse += slots;
    this.isSkipped ||= skips;
    if (slots > 0) this.lastWasUrgent = task.urgent === true;
    const finish = (): void => {
      this.running.delete(task.key);
      this.slotsInUse -= slots;
      count(this.slots, namespace, -slots);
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

function count(counts: Map<string, number>, key: string, change: number): void {
  const next = (counts.get(key) ?? 0) + change;
  if (next > 0) counts.set(key, next);
  else counts.delete(key);
}
