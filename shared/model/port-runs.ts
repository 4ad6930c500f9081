import type { Grant, Port } from './ports.js';
import { formatSpans } from './ports.js';

/** Consecutive ports of one protocol, in ascending order. */
export type Run<T> = [T, ...T[]];

/**
 * Joins consecutive ports, for people to read. `outsideIn` must then be consecutive too, and `keyOf` the same. The runs
 * are in the order in which their lowest ports are listed.
 */
export function runsOf<T extends Port>(
  ports: T[],
  outsideIn: (port: T) => number = ({ port }) => port,
  keyOf: (port: T) => string = () => '',
): Run<T>[] {
  const byLast = new Map<string, Run<T>>();
  const byFirst = new Map<T, Run<T>>();
  for (const each of ports.toSorted((a, b) => a.port - b.port)) {
    const idAt = (port: number): string => `${port}/${each.protocol} ${outsideIn(each) - each.port} ${keyOf(each)}`;
    const run = byLast.get(idAt(each.port - 1));
    run?.push(each);
    if (!run) byFirst.set(each, [each]);
    byLast.set(idAt(each.port), run ?? byFirst.get(each) ?? [each]);
  }
  return ports.map((each) => byFirst.get(each)).filter((run) => run !== undefined);
}

export function grantRuns<T extends Grant>(grants: T[], keyOf?: (grant: T) => string): Run<T>[] {
  return runsOf(grants, ({ outside }) => outside, keyOf);
}

/** `20000`, or `20000-20199`. */
export function numbersFrom(first: number, count: number): string {
  return formatSpans([{ from: first, to: first + count - 1 }]);
}

/** `80/TCP`, or `50000-50199/UDP`. */
export function runName(run: Run<Port>): string {
  return `${numbersFrom(run[0].port, run.length)}/${run[0].protocol}`;
}

/** `port 20000`, or `ports 20000-20199`. */
export function outsidePorts(run: Run<Grant>): string {
  return `${run.length > 1 ? 'ports' : 'port'} ${numbersFrom(run[0].outside, run.length)}`;
}

export function describePorts(ports: Port[]): string {
  return runsOf(ports).map(runName).join(', ');
}
