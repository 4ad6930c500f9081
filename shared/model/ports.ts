import { countWhile } from '../util/binary-search.js';
import { InputError, quote } from '../util/errors.js';

export const PROTOCOLS = ['TCP', 'UDP', 'SCTP'] as const;
export type Protocol = (typeof PROTOCOLS)[number];

export interface Port {
  port: number;
  protocol: Protocol;
}

/** One of a Service's ports, and the outside port that leads to it. */
export interface Grant extends Port {
  outside: number;
}

/** Port numbers from `from` to `to`, both included. */
export interface Span {
  from: number;
  to: number;
}

export function isPortNumber(value: unknown): value is number {
  return typeof value === 'number' && Number.isInteger(value) && value >= 1 && value <= 65535;
}

export function isProtocol(value: unknown): value is Protocol {
  return PROTOCOLS.includes(value as Protocol);
}

export function portNumberIn(text: string): number | undefined {
  const number = /^\d{1,5}$/.test(text.trim()) ? Number(text) : undefined;
  return isPortNumber(number) ? number : undefined;
}

export function portName({ port, protocol }: Port): string {
  return `${port}/${protocol}`;
}

export function outsideOf({ outside, protocol }: Grant): Port {
  return { port: outside, protocol };
}

export function outsideName(grant: Grant): string {
  return portName(outsideOf(grant));
}

/** Reads `80` or `20000-29999`. */
export function spanIn(text: string): Span | undefined {
  const ends = text.split('-').map(portNumberIn);
  const [from, to] = [ends[0], ends.at(-1)];
  return ends.length > 2 || from === undefined || to === undefined || from > to ? undefined : { from, to };
}

/** Reads `80`, `20000-29999` or `80, 8000-8099` into ascending spans that don't touch. */
export function parseSpans(text: string): Span[] {
  const spans = text.split(',').map((part): Span => {
    const span = spanIn(part);
    if (span) return span;
    throw new InputError(`${quote(part.trim())} is not a port or a range: write 8080 or 20000-29999, within 1-65535`);
  });
  return mergeSpans(spans);
}

export function mergeSpans(spans: Span[]): Span[] {
  const merged: Span[] = [];
  for (const span of spans.toSorted((a, b) => a.from - b.from)) {
    const last = merged.at(-1);
    if (last && span.from <= last.to + 1) last.to = Math.max(last.to, span.to);
    else merged.push({ ...span });
  }
  return merged;
}

export function formatSpans(spans: Span[]): string {
  return spans.map(({ from, to }) => (from === to ? `${from}` : `${from}-${to}`)).join(',');
}

/** The spans must be in ascending order. */
export function inSpans(spans: Span[], port: number): boolean {
  const span = spans[countWhile(spans, ({ to }) => to < port)];
  return span !== undefined && span.from <= port;
}

export function* numbersIn(spans: Span[]): Generator<number> {
  for (const { from, to } of spans) for (let port = from; port <= to; port++) yield port;
}
export const MAX_PORTS = 2000;

/** Each well-known port is a protocol of its own, so 21 and 22 have nothing to do with each other. */
export function isNoNeighbour({ port, inRange }: Port & { inRange?: boolean }): boolean {
  return port < 1024 && !inRange;
}

/** Splits ports into those that move together: the protocols of one number, and runs of consecutive numbers. */
export function groupsOf<T extends Port>(ports: T[], standsAlone: (port: T) => boolean = isNoNeighbour): T[][] {
  const groups: T[][] = [];
  for (const port of ports.toSorted((a, b) => a.port - b.port)) {
    const group = groups.at(-1);
    const last = group?.at(-1);
    const joins =
      port.port === last?.port || (last?.port === port.port - 1 && !standsAlone(last) && !standsAlone(port));
    if (group && joins) group.push(port);
    else groups.push([port]);
  }
  return groups;
}

export interface LeasedGrant extends Grant {
  /** Its lease's `since`. If two Services ask an agent for one port, the later lease is the valid one. */
  since: number;
}
