import type { Decision } from '../allocator/decide.js';
import { otherStatusWriter, statusPorts } from '../allocator/ownership.js';
import { outsideName, portName } from '../allocator/ports.js';
import { describeMove } from '../allocator/reasons.js';
import { notHonoured } from '../dataplanes/capabilities.js';
import type { ForwardingStatus } from '../dataplanes/data-plane.js';
import type { Service } from '../kube/service.js';
import type { ServiceEvent } from './events.js';

/** Why a Service is not served, or not in full. */
export function troublesOf(
  decision: Decision,
  forwarding?: ForwardingStatus,
  problem = forwarding?.problem,
): ServiceEvent[] {
  const notices: ServiceEvent[] = [];
  if (decision.message)
    notices.push({ reason: decision.kind === 'refused' ? 'PortRefused' : 'NoPool', message: decision.message });
  if (problem)
    notices.push({ reason: forwarding?.starting ? 'ForwardingPending' : 'ForwardingFailed', message: problem });
  const denied = [...(forwarding?.denied ?? [])].map(([port, why]) => `${port} ${why}`);
  if (denied.length > 0) {
    notices.push({
      reason: 'ForwardingFailed',
      message: `${denied.join('; ')}. Free it, or pin another port with portlease.dev/pin`,
    });
  }
  return notices;
}

/** The moves that `before`, the Service as it was read, did not show yet. */
export function newMoves(before: Service, decision: Decision): ServiceEvent[] {
  const shown = new Set(otherStatusWriter(before) ? [] : statusPorts(before).map(portName));
  const moves = decision.reasons.filter(({ moved, grant }) => moved && !shown.has(outsideName(grant)));
  return moves.length > 0 ? [{ reason: 'PortMoved', message: moves.map(describeMove).join('; ') }] : [];
}

export function warningsOf(service: Service, { pool, warnings }: Decision): string[] {
  return [...warnings, ...(pool ? notHonoured(service, pool) : [])];
}
