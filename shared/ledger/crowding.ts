import type { Clock } from '../clock.js';
import { blockIndex, blockName } from './format.js';
import type { Block } from './snapshot.js';

/** Fewer reservations at once are no burst, and get the lowest ports whatever it costs. */
const MIN_BURST = 3;
const AVOID_MS = 5000;

/** The blocks in which a burst of this process's admissions lost a race. By avoiding them, replicas move apart. */
export class Crowding {
  private readonly until = new Map<string, number>();

  constructor(private readonly clock: Clock) {}

  lostRace(blocks: Block[], reservations: number): void {
    if (reservations >= MIN_BURST) for (const { name } of blocks) this.until.set(name, this.clock.now() + AVOID_MS);
  }

  /** Whether a port is in such a block. Nothing if there is none. */
  current(): ((pool: string, port: number) => boolean) | undefined {
    for (const [name, until] of this.until) if (until <= this.clock.now()) this.until.delete(name);
    return this.until.size > 0 ? (pool, port) => this.until.has(blockName(pool, blockIndex(port))) : undefined;
  }
}
