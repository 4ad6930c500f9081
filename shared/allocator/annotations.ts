import { type Grant, isProtocol, type Port, portName, portNumberIn } from './ports.js';
import type { PinFault, Refusal } from './refusal.js';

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

/** Anyone can write this annotation and portlease only takes it as a hint, so an invalid entry is skipped. */
export function parseAssigned(text = ''): Grant[] {
  return text.split(',').flatMap((entry) => {
    const [number = '', protocolText = '', outsideText = '', ...rest] = entry.split(/[/=]/);
    const port = portNumberIn(number);
    const protocol = protocolText.trim().toUpperCase();
    const outside = portNumberIn(outsideText);
    return port && outside && isProtocol(protocol) && rest.length === 0 ? [{ port, protocol, outside }] : [];
  });
}

/** A number means that port in each of its protocols. */
export function portsByNameOrNumber(ports: NamedPort[]): Map<string, NamedPort[]> {
  const byKey = new Map<string, NamedPort[]>();
  for (const port of ports) {
    for (const key of new Set([`${port.port}`, port.name ?? `${port.port}`]))
      byKey.set(key, [...(byKey.get(key) ?? []), port]);
  }
  return byKey;
}

/** The outside port that each pinned port must have, by its `portName`. */
export function parsePins(text: string, ports: NamedPort[]): Map<string, number> | Refusal {
  const pins = new Map<string, number>();
  const taken = new Set<string>();
  const byNameOrNumber = portsByNameOrNumber(text ? ports : []);
  const entries = text.split(/[,\n]/).map((entry) => entry.trim());
  for (const entry of new Set(entries.filter(Boolean))) {
    const invalid = (fault: PinFault): Refusal => ({ code: 'invalid-pin', entry, fault });
    const [left = '', right, ...rest] = entry.split('=').map((side) => side.trim().toLowerCase());
    const outside = right === undefined ? undefined : portNumberIn(right);
    if (right !== undefined && (outside === undefined || rest.length > 0)) {
      return invalid({ code: 'bad-outside-port' });
    }
    const meant = byNameOrNumber.get(`${portNumberIn(left) ?? left}`) ?? [];
    if (meant.length === 0) return invalid({ code: 'unknown-port' });
    for (const port of meant) {
      const pin = outside ?? port.port;
      const earlier = pins.get(portName(port));
      if (earlier === pin) continue;
      if (earlier !== undefined) return invalid({ code: 'pinned-twice', port });
      const pinned = { port: pin, protocol: port.protocol };
      if (taken.has(portName(pinned))) return invalid({ code: 'outside-port-twice', port: pinned });
      taken.add(portName(pinned));
      pins.set(portName(port), pin);
    }
  }
  return pins;
}
