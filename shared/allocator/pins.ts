import type { Service } from '../kube/objects.js';
import { annotationOf, portsOf } from '../kube/service.js';
import type { NamedPort } from './annotations.js';
import { ON_CONFLICT, PIN, PREFER, portsByNameOrNumber } from './annotations.js';
import type { RequestedPort } from './claim.js';
import { MAX_PORTS } from './claim.js';
import type { Span } from './ports.js';
import { portName, portNumberIn, spanIn } from './ports.js';
import type { PinFault, Refusal } from './refusal.js';

/** Ranges that overlap could otherwise name each of 2,000 ports thousands of times. */
const MAX_MENTIONS = 4 * MAX_PORTS;

/** The ports that the left side of an entry names, and the span of their numbers if it is a range. */
interface Selection {
  ports: NamedPort[];
  span?: Span;
}

/** The outside port that `pin` or `prefer` gives each port, by its `portName`. The syntax is in docs/annotations.md. */
export function parsePins(text: string, ports: NamedPort[], annotation: string = PIN): Map<string, number> | Refusal {
  const pins = new Map<string, number>();
  const taken = new Set<string>();
  const byNameOrNumber = portsByNameOrNumber(text ? ports : []);
  const entries = text.split(/[,\n]/).map((entry) => entry.trim());
  let mentions = 0;
  for (const entry of new Set(entries.filter(Boolean))) {
    const invalid = (fault: PinFault): Refusal => ({ code: 'invalid-pin', annotation, entry, fault });
    const [left = '', right, ...rest] = entry.split('=').map((side) => side.trim().toLowerCase());
    const target = right === undefined ? undefined : spanIn(right);
    if (right !== undefined && (!target || rest.length > 0)) return invalid({ code: 'bad-outside-port' });
    const { ports: meant, span } = select(left, ports, byNameOrNumber);
    if (meant.length === 0) return invalid({ code: 'unknown-port' });
    const width = span ? span.to - span.from : 0;
    if (target && ((target.to > target.from && target.to - target.from !== width) || target.from + width > 65_535))
      return invalid({ code: span ? 'other-length' : 'bad-outside-port' });

    for (const port of meant) {
      const pin = target ? target.from + port.port - (span?.from ?? port.port) : port.port;
      const earlier = pins.get(portName(port));
      if (++mentions <= MAX_MENTIONS && earlier === pin) continue;
      if (earlier !== undefined) return invalid({ code: 'pinned-twice', port });
      const pinned = { port: pin, protocol: port.protocol };
      if (taken.has(portName(pinned))) return invalid({ code: 'outside-port-twice', port: pinned });
      taken.add(portName(pinned));
      pins.set(portName(port), pin);
    }
  }
  return pins;
}

function select(text: string, ports: NamedPort[], byNameOrNumber: Map<string, NamedPort[]>): Selection {
  const [key = '', protocol, ...rest] = text.split('/').map((part) => part.trim());
  // A port's name may look like a range, and then it is the name.
  const named = byNameOrNumber.get(`${portNumberIn(key) ?? key}`);
  const span = named ? undefined : spanIn(key);
  const found = span ? ports.filter(({ port }) => span.from <= port && port <= span.to) : (named ?? []);
  const matchesProtocol = (port: NamedPort): boolean => (protocol?.toUpperCase() ?? port.protocol) === port.protocol;
  return { ports: rest.length > 0 ? [] : found.filter(matchesProtocol), span };
}

/** What the Service's annotations ask for each of its ports. */
export function requestedPorts(service: Service): RequestedPort[] | Refusal {
  const ports = portsOf(service);
  const pins = parsePins(annotationOf(service, PIN) ?? '', ports);
  if ('code' in pins) return pins;
  const preferred = parsePins(annotationOf(service, PREFER) ?? '', ports, PREFER);
  if ('code' in preferred) return preferred;
  const onConflict = annotationOf(service, ON_CONFLICT) ?? 'remap';
  const staysPut = onConflict.toLowerCase() === 'refuse';
  if (!staysPut && onConflict.toLowerCase() !== 'remap') return { code: 'invalid-on-conflict', value: onConflict };
  return ports.map(({ port, protocol }) => {
    const name = portName({ port, protocol });
    const pin = pins.get(name);
    return { port, protocol, pin, prefer: pin === undefined ? preferred.get(name) : undefined, staysPut };
  });
}
