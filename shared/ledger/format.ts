import type { Lease, LeaseState, Successor } from '../model/lease.js';
import { LEASE_STATES } from '../model/lease.js';
import type { Protocol } from '../model/ports.js';
import { isPortNumber, PROTOCOLS, portName } from '../model/ports.js';
import { InputError, quote } from '../util/errors.js';

export const LEDGER_KEY = 'leases';
/** Lists the ports of the `pinned` leases. */
export const PINNED_KEY = 'pinned';

/** The remembered leases that reservations cover, in the format of a block. */
export const PREVIOUS_KEY = 'previous';

/** One line for each lease that has a successor. */
export const SUCCESSORS_KEY = 'heirs';
/** The same for reservations. They are apart, since a reservation and the lease that it covers may each have one. */
export const RESERVED_SUCCESSORS_KEY = 'reserved-heirs';

const BLOCK_SIZE = 256;
const VERSION = 1;
const LINE = new RegExp(
  `^(\\d+)/(${PROTOCOLS.join('|')}) (${LEASE_STATES.join('|')}) ([^ /]+/[^ /]+) (\\d+) (\\S+) (\\d{4}-\\S+Z)$`,
);

/** A later release wrote this block. */
export class UnknownFormat extends InputError {}

export function blockIndex(port: number): number {
  return Math.floor(port / BLOCK_SIZE);
}

/** Named by its first port, padded so that blocks list in order. */
export function blockName(pool: string, index: number): string {
  return `portlease-ledger-${pool}-${String(index * BLOCK_SIZE).padStart(5, '0')}`;
}

export function parseBlockName(name: string): { pool: string; index: number } | undefined {
  const [, pool, first] = /^portlease-ledger-(.+)-(\d{5})$/.exec(name) ?? [];
  return pool && Number(first) % BLOCK_SIZE === 0 ? { pool, index: blockIndex(Number(first)) } : undefined;
}

// A block changes by a few lines at a time, so each lease is turned to text, or read from it, only once.
const lines = new WeakMap<Lease, string>();

function lineOf(lease: Lease): string {
  let line = lines.get(lease);
  if (line === undefined) {
    const { state, holder, servicePort, uid, since } = lease;
    line = [portName(lease), state, holder, servicePort, uid || '-', new Date(since).toISOString()].join(' ');
    lines.set(lease, line);
  }
  return line;
}

/** The last line counts the leases, so that a block that was cut short is not taken for a smaller one. */
export function formatBlock(leases: Lease[]): string {
  const sorted = leases.toSorted((a, b) => a.port - b.port || (a.protocol < b.protocol ? -1 : 1));
  return [`portlease-ledger v${VERSION}`, ...sorted.map(lineOf), `end ${sorted.length}`, ''].join('\n');
}

/** `known` are the leases of an earlier version. One whose line is unchanged is reused, and not parsed again. */
export function parseBlock(text: string, pool: string, index: number, known: Lease[] = []): Lease[] {
  const [header = '', ...rest] = text
    .split('\n')
    .map((line) => line.trim())
    .filter(Boolean);
  const version = /^portlease-ledger v(\d+)/.exec(header)?.[1];
  if (version === undefined) throw new InputError(`its first line is ${quote(header)}, not the format version`);
  if (Number(version) !== VERSION) {
    throw new UnknownFormat(`it has format v${version} and this portlease knows v${VERSION}: upgrade portlease`);
  }
  if (rest.pop() !== `end ${rest.length}`) throw new InputError('its last line does not count its leases');

  const byLine = new Map(known.map((lease) => [lineOf(lease), lease]));
  const leases = rest.map((line) => byLine.get(line) ?? parseLine(line, pool));
  const misplaced = leases.find((lease) => blockIndex(lease.port) !== index);
  if (misplaced) throw new InputError(`${portName(misplaced)} belongs in another block`);
  if (new Set(leases.map(portName)).size < leases.length) throw new InputError('it holds a port twice');
  return leases;
}

function parseLine(line: string, pool: string): Lease {
  // Copied, since a slice of the text would keep each old version of the whole block in memory.
  const own = Buffer.from(line.replace(/\s+/g, ' ')).toString();
  const [, port, protocol, state, holder = '', servicePort, uid = '', time = ''] = LINE.exec(own) ?? [];
  const lease: Lease = {
    pool,
    port: Number(port),
    protocol: protocol as Protocol,
    state: state as LeaseState,
    holder,
    servicePort: Number(servicePort),
    uid: uid === '-' ? '' : uid,
    since: Date.parse(time),
  };
  if (!isPortNumber(lease.port) || !isPortNumber(lease.servicePort) || Number.isNaN(lease.since)) {
    throw new InputError(`${quote(line)} is not a lease`);
  }
  lines.set(lease, own);
  return lease;
}

export function formatSuccessors(leases: Lease[]): string {
  return leases
    .flatMap(({ successor, port, protocol }) =>
      successor
        ? `${portName({ port, protocol })} ${successor.service} ${successor.app} ${new Date(successor.until).toISOString()}\n`
        : [],
    )
    .join('');
}

/** By `portName`. A damaged line is skipped, which only leaves a port where it is. */
export function parseSuccessors(text = ''): Map<string, Successor> {
  const successors = new Map<string, Successor>();
  for (const line of text.split('\n')) {
    const [port = '', service = '', app = '', time = ''] = line.trim().split(' ');
    if (Date.parse(time)) successors.set(port, { service, app, until: Date.parse(time) });
  }
  return successors;
}
