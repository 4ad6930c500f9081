import type { Grant } from './ports.js';
import { isProtocol, portName, portNumberIn } from './ports.js';

export const POOL = 'portlease.dev/pool';
export const PIN = 'portlease.dev/pin';
export const PREFER = 'portlease.dev/prefer';
export const ON_CONFLICT = 'portlease.dev/on-conflict';
export const ASSIGNED_PORTS = 'portlease.dev/assigned-ports';
export const ASSIGNED_POOL = 'portlease.dev/assigned-pool';

/** Written by portlease: the outside ports that a Service takes over once the Service that it replaces is gone. */
export const INHERITS = 'portlease.dev/inherits';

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
