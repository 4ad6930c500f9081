import type { Service } from '../kube/objects.js';
import type { Clock } from '../util/clock.js';
import { digest } from '../util/digest.js';
import { ExpiringMap } from '../util/expiring-map.js';

/** A status is written again this many times in a row with no delay. */
const FREE_REWRITES = 3;
const LONGEST_BACKOFF_MS = 60_000;
const FORGET_AFTER_MS = 2 * LONGEST_BACKOFF_MS;

/**
 * Notices when another controller keeps overwriting a status: portlease then finds itself writing the same one again
 * and again. It only slows this process down, so losing it in a restart does no harm.
 */
export class StatusContention {
  private readonly writes: ExpiringMap<{ content: string; repeats: number; at: number }>;

  constructor(private readonly clock: Clock) {
    this.writes = new ExpiringMap(clock, FORGET_AFTER_MS);
  }

  /** How long to wait before writing this status, if at all. */
  backoffMs(service: Service, status: object): number | undefined {
    const last = this.writes.get(service.metadata.uid ?? '');
    if (!last || last.repeats < FREE_REWRITES || last.content !== contentOf(status)) return undefined;
    const left = last.at + Math.min(1000 * 2 ** (last.repeats - FREE_REWRITES), LONGEST_BACKOFF_MS) - this.clock.now();
    return left > 0 ? left : undefined;
  }

  wrote(service: Service, status: object): void {
    const now = this.clock.now();
    const uid = service.metadata.uid ?? '';
    const last = this.writes.get(uid);
    const content = contentOf(status);
    this.writes.set(uid, { content, repeats: last?.content === content ? last.repeats + 1 : 0, at: now });
  }
}

function contentOf(status: object): string {
  return digest(JSON.stringify(status), 12);
}
