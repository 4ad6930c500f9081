import type { Clock } from '../util/clock.js';
import { delay } from '../util/clock.js';

/** A namespace's use of portlease counts half as much after this long. */
const HALF_LIFE_MS = 2000;
/** A namespace that has had work under way for less than this lately never gives way. */
const BUSY_MS = 700;
/** One step of a Service's way follows another after a short gap, such as a watch's delay. */
const GAP_MS = 40;
/** So that a call that hangs in one namespace can't stop another. */
const LONGEST_WAIT_MS = 1000;
const POLL_MS = 10;

interface Use {
  running: number;
  /** For how long it has had work under way, as of `at`, with older time counting less. */
  ms: number;
  at: number;
  /** Its work starts one at a time, each in a turn of the event loop of its own. */
  lastStart: Promise<void>;
}

/** Makes a namespace that keeps portlease busy give way while one that seldom needs it has work under way. */
export class NamespaceTurns {
  private readonly uses = new Map<string, Use>();

  constructor(private readonly clock: Clock) {}

  async take<T>(namespace: string, work: () => Promise<T>): Promise<T> {
    const { clock } = this;
    const use = this.uses.get(namespace) ?? { running: 0, ms: 0, at: clock.now(), lastStart: Promise.resolve() };
    this.uses.set(namespace, use);
    this.count(use, 1);
    try {
      // Work that a cache answers does no I/O, so without this break a run of it would keep other requests out.
      use.lastStart = use.lastStart.then(() => delay(clock, 0));
      await use.lastStart;
      for (const until = clock.now() + LONGEST_WAIT_MS; clock.now() < until && this.mustGiveWay(use); )
        await delay(clock, POLL_MS);
      return await work();
    } finally {
      this.count(use, -1);
    }
  }

  private mustGiveWay(use: Use): boolean {
    const own = this.busyMs(use);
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
    return ms * kept + (running > 0 ? ((1 - kept) * HALF_LIFE_MS) / Math.LN2 : 0);
  }
}
