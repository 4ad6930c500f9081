import type { RequestedPort } from '../../model/claim.js';
import { isBrieflyHeld } from '../../model/obstacle.js';
import type { Grant } from '../../model/ports.js';
import { groupsOf, isPortNumber, portName } from '../../model/ports.js';
import type { Problem } from '../../model/problem.js';
import { type DraftChoice, grantOf } from '../draft-choice.js';
import { lowestFreePorts } from './spare.js';

// The rules for ports whose outside number the Service's owner has chosen.

/** A pin gets its number or the Service is refused. With `22=2222`, no other port will do if 2222 is held. */
export function pinnedPorts(draft: DraftChoice): Problem | undefined {
  return placeFixed(draft, 'pin-unavailable', ({ pin }) => pin);
}

/** A preference is met if it can be. With `80=8080` and 8080 held, a later rule places 80, and it waits for 8080. */
export function preferredPorts(draft: DraftChoice): undefined {
  for (const group of groupsOf(draft.claim.requested.filter(({ prefer }) => prefer !== undefined))) {
    const grants = group.map((port) => grantOf(port, port.prefer ?? port.port));
    const conflict = draft.keepOrTake(grants);
    if (conflict) draft.unmet.push({ grants, conflict });
  }
}

/** Under `on-conflict: refuse`, a Service that asks for 80 is refused if 80 is held, and is not moved to 20000. */
export function ownNumbersOrRefusal(draft: DraftChoice): Problem | undefined {
  return placeFixed(draft, 'stays-put', ({ refuseOnConflict, port }) => (refuseOnConflict ? port : undefined));
}

function placeFixed(
  draft: DraftChoice,
  code: 'pin-unavailable' | 'stays-put',
  outsideFor: (port: RequestedPort) => number | undefined,
): Problem | undefined {
  for (const port of draft.claim.requested) {
    const outside = outsideFor(port);
    if (outside === undefined || draft.grantFor(port)) continue;
    const conflict = draft.keepOrTake([grantOf(port, outside)]);
    if (conflict && isBrieflyHeld(conflict)) draft.awaited = [grantOf(port, outside)];
    if (conflict) return { code, conflict };
  }
  return undefined;
}

/**
 * A range keeps its numbers, since an app such as a TURN server tells its clients to call 49160-49200 themselves.
 * Under `same-port` the app learns its new numbers. Then the range stays where it was, or is left to move as one block.
 */
export function rangesWhereTheyAre(draft: DraftChoice): Problem | undefined {
  const { availability, claim, kept } = draft;
  const open = claim.requested.filter((port) => port.inRange && !draft.grantFor(port));
  const moving = open.filter(({ samePort }) => samePort);
  const earlier = (moving.length > 0 ? [[...kept.values()], claim.annotated, availability.remembered()] : []).map(
    (grants) => new Map(grants.map((grant) => [portName(grant), grant.outside - grant.port])),
  );
  const isAllowed = (grant: Grant): boolean =>
    draft.isKept(grant) || (isPortNumber(grant.outside) && availability.couldGrant(grant));
  for (const ports of [...groupsOf(moving), ...groupsOf(open.filter(({ samePort }) => !samePort))]) {
    const shifted = (shift: number): Grant[] => ports.map((port) => grantOf(port, port.port + shift));
    const shifts = (ports[0]?.samePort ? earlier : []).flatMap(
      (known) => ports.map((port) => known.get(portName(port))).find((shift) => shift !== undefined) ?? [],
    );
    if (shifts.map(shifted).some((grants) => grants.every(isAllowed) && !draft.keepOrTake(grants))) continue;
    const conflict = draft.keepOrTake(shifted(0));
    const refusal =
      conflict && (draft.waitForHold(ports, shifted(0), conflict) ?? draft.refusalToMove(ports, conflict));
    if (refusal) return refusal;
  }
  return undefined;
}

/**
 * Services can wait for each other's ports: `a` has 80 and prefers 81, while `b` has 81 and prefers 80. Neither would
 * ever let go, so one moves to a spare port first. If the pool has no spare port, both stay.
 */
export function sparePortsToEndARing(draft: DraftChoice): undefined {
  const { availability, kept, unmet } = draft;
  const isInRing = (wanted: Grant): boolean => {
    const grant = kept.get(portName(wanted));
    const lease = grant && availability.leaseOn(grant.outside, grant.protocol);
    return lease !== undefined && availability.context.waiters?.mustMakeRoom(lease, availability.leases) === true;
  };
  const open = new Set(unmet.length > 0 ? draft.openGroups().flat().map(portName) : []);
  for (const { grants } of unmet) {
    const mayMove =
      grants.every((grant) => open.has(portName(grant))) &&
      draft.mayMove(grants.map((grant) => ({ ...grant, prefer: grant.outside })));
    if (mayMove && grants.some(isInRing)) lowestFreePorts(draft, [grants]);
  }
}
