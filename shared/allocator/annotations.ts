import { type Grant, isProtocol, type Port, portName, portNumberIn } from './ports.js';

export const POOL = 'portlease.dev/pool';
export const PIN = 'portlease.dev/pin';
export const PREFER = 'portlease.dev/prefer';
export const ON_CONFLICT = 'portlease.dev/on-conflict';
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
