import type { HostRefusal } from '../allocator/refusal.js';
import type { Clock } from '../clock.js';

const FORGET_AFTER_MS = 600_000;

/** The ports that an agent's host refused lately. Losing this in a restart costs only one more try. */
export class HostRefusals {
  private readonly noted = new Map<string, { refusal: HostRefusal; at: number }>();

  constructor(private readonly clock: Clock) {}

  note(refused: Map<string, HostRefusal>): void {
    for (const [port, refusal] of refused) this.noted.set(port, { refusal, at: this.clock.now() });
  }

  /** By `portName`. */
  recent(): Map<string, HostRefusal> | undefined {
    for (const [port, { at }] of this.noted) if (this.clock.now() - at > FORGET_AFTER_MS) this.noted.delete(port);
    return this.noted.size > 0 ? new Map([...this.noted].map(([port, { refusal }]) => [port, refusal])) : undefined;
  }
}
