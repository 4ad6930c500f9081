import type { Service } from '../kube/objects.js';
import { annotationOf, portsOf } from '../kube/service.js';
import type { RequestedPort } from '../model/claim.js';
import type { Port } from '../model/ports.js';
import { formatSpans, portName, spanIn } from '../model/ports.js';
import type { PinFault, Refusal } from '../model/refusal.js';
import { ON_CONFLICT, PIN, PREFER, SAME_PORT } from './names.js';
import type { NamedPort } from './port-list.js';
import { entriesIn, MAX_MENTIONS, PortList } from './port-list.js';
import type { PortRange } from './port-range.js';
import { allPortsOf, portsIn, rangesOf } from './port-range.js';

/** The outside port that `pin` or `prefer` gives each port, by its `portName`. The syntax is in docs/reference/annotations.md. */
export function parsePins(text: string, ports: NamedPort[], annotation: string = PIN): Map<string, number> | Refusal {
  const pins = new Map<string, number>();
  const taken = new Set<string>();
  const list = new PortList(text ? ports : []);
  let mentions = 0;
  for (const entry of entriesIn(text)) {
    const invalid = (fault: PinFault): Refusal => ({ code: 'invalid-pin', annotation, entry, fault });
    const [left = '', right, ...rest] = entry.split('=').map((side) => side.trim().toLowerCase());
    const target = right === undefined ? undefined : spanIn(right);
    if (right !== undefined && (!target || rest.length > 0)) return invalid({ code: 'bad-outside-port' });
    const { ports: meant, span } = list.select(left);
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

/** What the Service's annotations ask for each of its ports. */
export function requestedPorts(service: Service, samePort: Set<string>): RequestedPort[] | Refusal {
  const ranges = rangesOf(service);
  if ('code' in ranges) return ranges;
  const ports = allPortsOf(service);
  const pins = parsePins(annotationOf(service, PIN) ?? '', ports);
  if ('code' in pins) return pins;
  const preferred = parsePins(annotationOf(service, PREFER) ?? '', ports, PREFER);
  if ('code' in preferred) return preferred;
  const onConflict = annotationOf(service, ON_CONFLICT) ?? 'remap';
  const staysPut = onConflict.toLowerCase() === 'refuse';
  if (!staysPut && onConflict.toLowerCase() !== 'remap') return { code: 'invalid-on-conflict', value: onConflict };
  const shiftsIn = (outside: Map<string, number>) => (port: Port) =>
    (outside.get(portName(port)) ?? Number.NaN) - port.port;
  const split =
    splitRange(ranges, PIN, shiftsIn(pins)) ??
    splitRange(ranges, PREFER, shiftsIn(preferred)) ??
    splitRange(ranges, SAME_PORT, (port) => samePort.has(portName(port)));
  if (split) return split;
  const inSpec = portsOf(service).length;
  return ports.map(({ port, protocol }, index) => {
    const name = portName({ port, protocol });
    const pin = pins.get(name);
    const prefer = pin === undefined ? preferred.get(name) : undefined;
    return { port, protocol, pin, prefer, staysPut, samePort: samePort.has(name), inRange: index >= inSpec };
  });
}

/** An app is told only where a range begins and ends, so an annotation must treat all of its ports alike. */
function splitRange(ranges: PortRange[], annotation: string, treatment: (port: Port) => unknown): Refusal | undefined {
  const range = ranges.find((each) => new Set(portsIn(each).map(treatment)).size > 1);
  return range && { code: 'range-split', annotation, range: `${formatSpans([range])}/${range.protocol}` };
}
