import type { ConfigMap } from '../kube/objects.js';
import { versionNumber } from '../kube/objects.js';
import type { Lease } from '../model/lease.js';
import type { Clock } from '../util/clock.js';
import { parseBlockName } from './format.js';
import { Block, Snapshot } from './snapshot.js';
import { blockIn } from './store.js';

/** After a block is lost, the watches of the ledger and of the Services get this long to agree again. */
const DISTRUST_MS = 300_000;

/** The ledger as this process last saw it, through its reads, its writes and a watch. */
export class LedgerCache {
  snapshot = new Snapshot();
  /** Called with the ports that were freed, and with those that a waiting Service can now stop hoping for. */
  onChange?(freed: Lease[], bound: Lease[]): void;
  onLost?(): void;
  /** Whether a block was seen to go back in time, as when a backup is put back, and has not been refilled since. */
  wentBack = false;
  private lostAt = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly clock: Clock,
    private readonly isWatched: () => boolean,
  ) {}

  /** Whether it is at most a watch's delay behind, and whole. */
  get isCurrent(): boolean {
    return (
      this.isWatched() &&
      this.clock.now() - this.lostAt > DISTRUST_MS &&
      !this.snapshot.blocks.some(({ fault }) => fault)
    );
  }

  /** An event of the watch. */
  note(configMap: ConfigMap, deleted: boolean): void {
    const place = parseBlockName(configMap.metadata.name);
    const known = place && this.snapshot.block(place.pool, place.index);
    if (!known || versionNumber(configMap.metadata) <= versionNumber(known.stored)) return;
    this.update(known, deleted ? new Block(known.pool, known.index, []) : blockIn(configMap, known));
  }

  /** The result of a read of the whole ledger, which began when the cache was `earlier`. */
  merge(earlier: Snapshot, read: Snapshot): void {
    for (const block of earlier.blocks)
      if (!read.block(block.pool, block.index).stored) this.update(block, new Block(block.pool, block.index, []));
    for (const block of read.blocks) this.update(earlier.block(block.pool, block.index), block);
  }

  /** The result of a call that began when the cache had `earlier`. It yields to a later version from the watch. */
  update(earlier: Block, block: Block): void {
    const known = this.snapshot.block(block.pool, block.index);
    const isOvertaken = known.stored !== earlier.stored && versionNumber(known.stored) >= versionNumber(block.stored);
    if (isOvertaken || known === block) return;
    this.snapshot = this.snapshot.with(block);
    const wasHeld = ({ state }: Lease): boolean => state !== 'remembered';
    const isFreed = (lease: Lease): boolean => {
      const next = block.at(lease.port, lease.protocol);
      return wasHeld(lease) && (next?.holder !== lease.holder || !wasHeld(next));
    };
    const isUndone = (lease: Lease): boolean => {
      const next = block.at(lease.port, lease.protocol);
      // A reservation may be taken back, and any lease but a bound one may be dropped.
      return next ? lease.state !== 'reserved' && next.since < lease.since : lease.state === 'bound';
    };
    const { leases } = known;
    const freed = leases.filter(isFreed);
    const wentBack = block.intact && leases.some(isUndone);
    this.wentBack ||= wentBack;
    if (wentBack || (!block.intact && freed.length > 0)) {
      this.lostAt = this.clock.now();
      this.onLost?.();
      return;
    }
    const bound = block.leases.filter(
      ({ state, port, protocol }) =>
        (state === 'bound' || state === 'foreign') && known.at(port, protocol)?.state !== state,
    );
    if (freed.length + bound.length > 0) this.onChange?.(freed, bound);
  }
}
