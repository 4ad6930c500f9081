import type { Clock } from './clock.js';

/** A map that forgets each entry a fixed time after it was last set. It needs no timer, as a cloud function has none. */
export class ExpiringMap<Value> {
  /** The oldest first. */
  private readonly items = new Map<string, { value: Value; at: number }>();

  constructor(
    private readonly clock: Clock,
    private readonly lifetimeMs: number,
  ) {}

  get(key: string): Value | undefined {
    this.expire();
    return this.items.get(key)?.value;
  }

  set(key: string, value: Value): void {
    this.expire();
    this.items.delete(key);
    this.items.set(key, { value, at: this.clock.now() });
  }

  delete(key: string): void {
    this.items.delete(key);
  }

  toMap(): Map<string, Value> {
    this.expire();
    return new Map([...this.items].map(([key, { value }]) => [key, value]));
  }

  private expire(): void {
    for (const [key, { at }] of this.items) {
      if (this.clock.now() - at < this.lifetimeMs) return;
      this.items.delete(key);
    }
  }
}
