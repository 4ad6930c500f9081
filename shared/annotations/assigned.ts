import type { Service } from '../kube/objects.js';
import type { Grant } from '../model/ports.js';
import { isPortNumber, isProtocol, portName } from '../model/ports.js';
import { withinLimit } from './limits.js';
import { ASSIGNED_PORTS, ASSIGNED_RANGES } from './names.js';
import { assignedRanges, formatAssignedRanges, splitGrants } from './port-range.js';

export function formatAssigned(grants: Grant[]): string {
  return grants.map((grant) => `${portName(grant)}=${grant.outside}`).join(',');
}

const ENTRY = /(?:^|,)\s*(\d{1,5})\s*\/\s*([a-z]+)\s*=\s*(\d{1,5})\s*(?=,|$)/gi;

/** Anyone can write this annotation and portlease only takes it as a hint, so an invalid entry is skipped. */
export function parseAssigned(text = ''): Grant[] {
  const grants: Grant[] = [];
  for (const [, own, name = '', outer] of text.matchAll(ENTRY)) {
    const [port, protocol, outside] = [Number(own), name.toUpperCase(), Number(outer)];
    if (isPortNumber(port) && isPortNumber(outside) && isProtocol(protocol)) grants.push({ port, protocol, outside });
  }
  return grants;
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
