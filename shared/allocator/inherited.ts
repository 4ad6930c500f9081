import { parseAssigned } from '../annotations/assigned.js';
import { withinLimit } from '../annotations/limits.js';
import { INHERITS } from '../annotations/names.js';
import { allPortsOf } from '../annotations/port-range.js';
import type { Service } from '../kube/objects.js';
import type { RequestedPort } from '../model/claim.js';
import type { Grant } from '../model/ports.js';
import { portName } from '../model/ports.js';
import type { Availability } from './availability.js';

/**
 * The outside ports of the Service that this one replaces. They are looked for only while a port is new, and then kept
 * in an annotation, since the replaced Service may be deleted a moment later.
 */
export function inheritedPorts(service: Service, { claim, context }: Availability): Grant[] {
  const noted = new Map(parseAssigned(withinLimit(service, INHERITS)).map((grant) => [portName(grant), grant.outside]));
  const shown = new Set(claim.inStatus.map(portName));
  return allPortsOf(service).flatMap((port) => {
    const outside =
      noted.get(portName(port)) ?? (shown.has(portName(port)) ? undefined : context.siblings?.replacedOn(port));
    return outside ? { port: port.port, protocol: port.protocol, outside } : [];
  });
}

/** A replacement prefers the ports that it inherits, unless its owner has chosen others. */
export function preferInherited(requested: RequestedPort[], inherited: Grant[]): Grant[] {
  const byName = new Map(inherited.map((grant) => [portName(grant), grant]));
  return requested.flatMap((port) => {
    const grant = byName.get(portName(port));
    if (!grant || (port.pin ?? port.prefer ?? grant.outside) !== grant.outside) return [];
    if (port.pin === undefined) port.prefer = grant.outside;
    return grant;
  });
}
