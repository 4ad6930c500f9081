import type { Clock } from '../clock.js';
import { digest } from '../digest.js';
import type { Service } from '../kube/objects.js';

/** A status is written again this many times in a row with no delay. */
const FREE_REWRITES = 3;
const LONGEST_BACKOFF_MS = 60_000;
const FORGET_AFTER_MS = 2 * LONGEST_BACKOFF_MS;

/**
 * Notices when another controller keeps overwriting a status: portlease then finds itself writing the same one again
 * and again. It only slows this process down, so losing it in a restart does no harm.
 */
export class StatusContention {
  /** In order of last write. */
  private readonly writes = new Map<string, { content: string; repeats: number; at: number }>();

  constructor(private readonly clock: Clock) {}

  /** How long to wait before writing this status, if at all. */
  backoffMs(service: Service, status: object): number | undefined {
    const last = this.writes.get(service.metadata.uid ?? '');
    if (!last || last.repeats < FREE_REWRITES || last.content !== contentOf(status)) return undefined;
    const left = last.at + Math.min(1000 * 2 ** (last.repeats - FREE_REWRITES), LONGEST_BACKOFF_MS) - this.clock.now();
    return left > 0 ? left : undefined;
  }

  wrote(service: Service, status: object): void {
    const now = this.clock.now();
    for (const [uid, { at }] of this.writes) {
      if (now - at < FORGET_AFTER_MS) break;
      this.writes.delete(uid);
    }
    const uid = service.metadata.uid ?? '';
    const last = this.writes.get(uid);
    const content = contentOf(status);
    this.writes.delete(uid);
    this.writes.set(uid, { content, repeats: last?.content === content ? last.repeats + 1 : 0, at: now });
  }
}

function contentOf(status: object): string {
  return digest(JSON.stringify(status), 12);
}
