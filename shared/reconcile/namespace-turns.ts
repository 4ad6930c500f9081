import type { Clock } from '../util/clock.js';
import { delay } from '../util/clock.js';

/** A namespace's use of portlease counts half as much after this long. */
const HALF_LIFE_MS = 2000;
/** A namespace whose tasks have together taken less than this lately never gives way. */
const BUSY_MS = 700;
/** One step of a Service's way follows another after a short gap, such as a watch's delay. */
const GAP_MS = 40;
/** So that a call that hangs in one namespace can't stop another. */
const LONGEST_WAIT_MS = 1000;
const POLL_MS = 10;

interface Use {
  running: number;
  /** The time that its tasks have taken together, as of `at`, with older time counting less. */
  ms: number;
  at: number;
  /** Its work starts one at a time, each in a turn of the event loop of its own. */
  lastStart: Promise<void>;
  /** Its large tasks run one after another, since each keeps the event loop from everyone for a while. */
  lastLarge: Promise<unknown>;
}

/** Makes a namespace that keeps portlease busy give way while one that seldom needs it has work under way. */
export class NamespaceTurns {
  private readonly uses = new Map<string, Use>();

  constructor(private readonly clock: Clock) {}

  async take<T>(namespace: string, work: () => Promise<T>, isLarge = false): Promise<T> {
    const none = Promise.resolve();
    const use = this.uses.get(namespace) ?? {
      running: 0,
      ms: 0,
      at: this.clock.now(),
      lastStart: none,
      lastLarge: none,
    };
    this.uses.set(namespace, use);
    this.count(use, 1);
    const result = (isLarge ? use.lastLarge : none)
      .then(() => this.start(use))
      .then(() => this.giveWay(namespace))
      .then(work);
    if (isLarge)
      use.lastLarge = result.then(
        () => {},
        () => {},
      );
    return result.finally(() => this.count(use, -1));
  }

  /** Whether a quiet namespace has work under way beside a busy one. */
  get isContended(): boolean {
    return this.mustGiveWay(Math.max(0, ...[...this.uses.values()].map((use) => this.busyMs(use))));
  }

  /** For a task that is under way, between two of its steps. */
  async giveWay(namespace: string): Promise<void> {
    const { clock } = this;
    const use = this.uses.get(namespace);
    const until = clock.now() + LONGEST_WAIT_MS;
    while (use && clock.now() < until && this.mustGiveWay(this.busyMs(use))) await delay(clock, POLL_MS);
  }

  private start(use: Use): Promise<void> {
    // Work that a cache answers does no I/O, so without this break a run of it would keep other requests out.
    use.lastStart = use.lastStart.then(() => delay(this.clock, 0));
    return use.lastStart;
  }

  /** For a namespace whose tasks have taken `own` ms lately. */
  private mustGiveWay(own: number): boolean {
    let mustGiveWay = false;
    for (const [namespace, other] of this.uses) {
      const idleMs = other.running > 0 ? 0 : this.clock.now() - other.at;
      if (idleMs > 5 * HALF_LIFE_MS) this.uses.delete(namespace);
      mustGiveWay ||= own > BUSY_MS && idleMs < GAP_MS && this.busyMs(other) < own / 2;
    }
    return mustGiveWay;
  }

  private count(use: Use, change: number): void {
    // The gap is charged too, or a trickle of tiny requests would keep a busy namespace waiting at no cost.
    const gap = use.running === 0 ? Math.min(this.clock.now() - use.at, GAP_MS) : 0;
    Object.assign(use, { ms: this.busyMs(use) + gap, at: this.clock.now(), running: use.running + change });
  }

  private busyMs({ ms, at, running }: Use): number {
    const kept = 0.5 ** ((this.clock.now() - at) / HALF_LIFE_MS);
    return ms * kept + (running * (1 - kept) * HALF_LIFE_MS) / Math.LN2;
  }
}
