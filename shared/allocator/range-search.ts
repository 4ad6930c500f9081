import type { Port, Protocol, Span } from '../model/ports.js';

const FREE = 1;
const TAKEN = 2;

/**
 * Finds the lowest place in a pool's range for one group of ports after another. A port never becomes free during one
 * choice, so each is checked only once, and a search resumes where the last one for a group of that shape ended.
 */
export class RangeSearch {
  private readonly known = new Map<Protocol, Uint8Array>();
  private readonly resumeAt = new Map<string, number>();
  private readonly lowest: number;

  constructor(
    private readonly range: Span[],
    private readonly isFree: (port: number, protocol: Protocol) => boolean,
    /** The first port from this one up that has no lease, which skips a full block in one step. */
    private readonly nextUnleased: (port: number, protocol: Protocol) => number,
  ) {
    this.lowest = range[0]?.from ?? 0;
  }

  /** The outside port for the first of `group`, which is in ascending order. The others keep their distance from it. */
  find(group: Port[]): number | undefined {
    const { port: first = 0, protocol = 'TCP' } = group[0] ?? {};
    // Checked from the top down, so that the search can usually jump past a taken port.
    const members = group
      .toReversed()
      .map((each) => ({ offset: each.port - first, protocol: each.protocol, known: this.table(each.protocol) }));
    const width = members[0]?.offset ?? 0;
    const uniform = new Set(group.map((port) => port.protocol)).size * (width + 1) === group.length;
    const shape = members.map((member) => `${member.offset}${member.protocol}`).join();
    const start = this.resumeAt.get(shape) ?? 0;

    for (const { from, to } of this.range) {
      for (let base = this.nextUnleased(Math.max(from, start), protocol); base + width <= to; base++) {
        const blocked = members.find(({ offset, protocol, known }) => {
          const index = base + offset - this.lowest;
          known[index] ||= this.isFree(base + offset, protocol) ? FREE : TAKEN;
          return known[index] === TAKEN;
        });
        if (!blocked) {
          this.resumeAt.set(shape, base);
          return base;
        }
        if (uniform) base += blocked.offset;
      }
    }
    this.resumeAt.set(shape, 65_536);
    return undefined;
  }

  markTaken({ port, protocol }: Port): void {
    this.table(protocol)[port - this.lowest] = TAKEN;
  }

  private table(protocol: Protocol): Uint8Array {
    const table = this.known.get(protocol) ?? new Uint8Array((this.range.at(-1)?.to ?? 0) - this.lowest + 1);
    this.known.set(protocol, table);
    return table;
  }
}
