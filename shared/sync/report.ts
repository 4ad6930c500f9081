import type { Decision } from '../claims/decide.js';
import type { Service } from '../claims/service.js';
import { rivalOf, shownPorts } from '../claims/standing.js';
import { notHonoured } from '../dataplanes/abilities.js';
import type { Forwarding } from '../dataplanes/data-plane.js';
import { outsideName, portName } from '../leasing/ports.js';
import { describeMove } from '../leasing/reasons.js';
import type { Notice } from './notices.js';

/** Why a Service is not served, or not in full. */
export function troublesOf(decision: Decision, forwarding?: Forwarding, problem = forwarding?.problem): Notice[] {
  const notices: Notice[] = [];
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
export function newMoves(before: Service, decision: Decision): Notice[] {
  const shown = new Set(rivalOf(before) ? [] : shownPorts(before).map(portName));
  const moves = decision.reasons.filter(({ moved, grant }) => moved && !shown.has(outsideName(grant)));
  return moves.length > 0 ? [{ reason: 'PortMoved', message: moves.map(describeMove).join('; ') }] : [];
}

export function warningsOf(service: Service, { pool, warnings }: Decision): string[] {
  return [...warnings, ...(pool ? notHonoured(service, pool) : [])];
}
