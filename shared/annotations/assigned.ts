import type { Service } from '../kube/objects.js';
import type { Grant } from '../model/ports.js';
import { isProtocol, portName, portNumberIn } from '../model/ports.js';
import { withinLimit } from './limits.js';
import { ASSIGNED_PORTS, ASSIGNED_RANGES } from './names.js';
import { assignedRanges, formatAssignedRanges, splitGrants } from './port-range.js';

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

export function assignedTo(service: Service): Grant[] {
  return [...parseAssigned(withinLimit(service, ASSIGNED_PORTS)), ...assignedRanges(service)];
}

/** The two annotations that record these grants. One with nothing to record is `undefined`. */
export function assignmentOf(service: Service, grants: Grant[]): Record<string, string | undefined> {
  const { ofSpec, ofRanges } = splitGrants(service, grants);
  return {
    [ASSIGNED_PORTS]: formatAssigned(ofSpec) || undefined,
    [ASSIGNED_RANGES]: formatAssignedRanges(ofRanges) || undefined,
  };
}
