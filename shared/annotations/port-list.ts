import type { Port, Protocol, Span } from '../model/ports.js';
import { MAX_PORTS, spanIn } from '../model/ports.js';
import { countWhile } from '../util/binary-search.js';

// The one grammar by which annotations name a Service's ports: `http`, `80`, `22/TCP` or `2456-2457/UDP`.

export interface NamedPort extends Port {
  name?: string;
}

/** The ports that one entry names, and the span of their numbers if the entry is a range. */
export interface Selection {
  ports: NamedPort[];
  span?: Span;
}

/** Ranges that overlap could otherwise name each of 2,000 ports thousands of times. */
export const MAX_MENTIONS = 4 * MAX_PORTS;

/** The distinct entries of a list with commas or line breaks. */
export function entriesIn(text = ''): string[] {
  return [...new Set(text.split(/[,\n]/).map((entry) => entry.trim()))].filter(Boolean);
}

/** Looks up entries among one Service's ports. An entry costs as much as the ports that it names. */
export class PortList {
  private readonly byName = new Map<string, NamedPort>();
  private readonly ascending: Map<Protocol, NamedPort[]>;

  constructor(ports: NamedPort[]) {
    for (const port of ports) if (port.name) this.byName.set(port.name, port);
    const sorted = ports.toSorted((a, b) => a.port - b.port);
    const protocols = new Set(ports.map(({ protocol }) => protocol));
    this.ascending = new Map([...protocols].map((each) => [each, sorted.filter(({ protocol }) => protocol === each)]));
  }

  /** An entry with no protocol means every protocol that has those numbers. */
  select(entry: string): Selection {
    const [key = '', written, ...rest] = entry.split('/').map((part) => part.trim());
    if (rest.length > 0) return { ports: [] };
    const isMeant = (protocol: Protocol): boolean => (written?.toUpperCase() ?? protocol) === protocol;
    // A port's name may look like a range, and then it is the name.
    const named = this.byName.get(key.toLowerCase());
    if (named) return { ports: isMeant(named.protocol) ? [named] : [] };
    const span = spanIn(key);
    if (!span) return { ports: [] };
    const ports = [...this.ascending].flatMap(([protocol, sorted]) =>
      isMeant(protocol) ? sorted.slice(countBelow(sorted, span.from), countBelow(sorted, span.to + 1)) : [],
    );
    return { ports, span: key.includes('-') ? span : undefined };
  }
}

function countBelow(sorted: Port[], number: number): number {
  return countWhile(sorted, ({ port }) => port < number);
}
