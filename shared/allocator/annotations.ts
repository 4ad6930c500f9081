import { InputError, quote } from '../errors.js';
import { type Grant, isProtocol, type Port, portName, portNumberIn } from './ports.js';

export const POOL = 'portlease.dev/pool';
export const PIN = 'portlease.dev/pin';
export const ASSIGNED_PORTS = 'portlease.dev/assigned-ports';
export const ASSIGNED_POOL = 'portlease.dev/assigned-pool';

export interface NamedPort extends Port {
  name?: string;
}

export function formatAssigned(grants: Grant[]): string {
  return grants.map((grant) => `${portName(grant)}=${grant.outside}`).join(',');
}

/** Anyone can write this annotation and it is only a wish, so an entry that makes no sense is passed over. */
export function parseAssigned(text = ''): Grant[] {
  return text.split(',').flatMap((entry) => {
    const [number = '', protocolText = '', outsideText = '', ...rest] = entry.split(/[/=]/);
    const port = portNumberIn(number);
    const protocol = protocolText.trim().toUpperCase();
    const outside = portNumberIn(outsideText);
    return port && outside && isProtocol(protocol) && rest.length === 0 ? [{ port, protocol, outside }] : [];
  });
}

function badPin(entry: string, cause: string): InputError {
  return new InputError(`${PIN}: ${quote(entry)} ${cause}. Write ports by name or number, like "53, http=8080"`);
}

/** The outside port that each pinned port must have, by its `portName`. */
export function parsePins(text: string, ports: NamedPort[]): Map<string, number> {
  const pins = new Map<string, number>();
  const taken = new Set<string>();
  const entries = text.split(/[,\n]/).map((entry) => entry.trim());
  for (const entry of new Set(entries.filter(Boolean))) {
    const [left = '', right, ...rest] = entry.split('=').map((side) => side.trim().toLowerCase());
    const outside = right === undefined ? undefined : portNumberIn(right);
    if (right !== undefined && (outside === undefined || rest.length > 0)) {
      throw badPin(entry, 'needs one outside port from 1 to 65535 after "="');
    }
    const number = portNumberIn(left);
    const meant = ports.filter((port) => port.port === number || port.name === left);
    if (meant.length === 0) throw badPin(entry, 'names no port of this Service');
    for (const port of meant) {
      const pin = outside ?? port.port;
      const earlier = pins.get(portName(port));
      if (earlier === pin) continue;
      if (earlier !== undefined) throw badPin(entry, `pins ${portName(port)} a second time`);
      const pinned = portName({ port: pin, protocol: port.protocol });
      if (taken.has(pinned)) throw badPin(entry, `gives ${pinned} to a second port`);
      taken.add(pinned);
      pins.set(portName(port), pin);
    }
  }
  return pins;
}
