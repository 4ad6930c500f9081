import type { ServiceKey } from '../kube/service.js';
import type { Lease } from '../model/lease.js';
import type { Placement } from '../model/placement.js';
import type { Pool } from '../model/pool.js';
import type { Grant } from '../model/ports.js';
import type { Problem } from '../model/problem.js';
import type { Unmet } from './choice.js';

export interface Decision {
  /** The pool that the Service is in or, if it was refused and is in none, the one that it asked for. */
  pool?: Pool;
  /** After a refusal, only the ports that it keeps. */
  grants: Grant[];
  /** One for each grant. */
  placements: Placement[];
  refusal?: Problem;
  caveats: Problem[];
  pendingPorts: PendingPorts;
  preconditions: Preconditions;
}

/** The ports that the Service wants and does not have. */
export interface PendingPorts {
  /** The ports that it waits for, and whether the waiting list has room for it. */
  awaits: Grant[];
  hasTurn: boolean;
  /** What keeps it from the ports that it prefers. */
  unmet: Unmet[];
  /** The ports of the Service that it replaces. */
  inherits: Grant[];
  /** Leases, its own or others', that gain or lose their successor. */
  successorMarks: Lease[];
}

/** What the decision took for granted. `allocate` checks each of these before it stores the result. */
export interface Preconditions {
  /** Others' leases that changed the outcome. Their holders must be seen to use them. */
  blockers: Lease[];
  /** Services that may be the same app, or may have been stored. See `Siblings`. */
  unread: ServiceKey[];
  /** Whether it is granted a port that portlease has not opened yet, and that must be open for nobody else. */
  opensPorts: boolean;
  /** Whether a port that it has or is granted is open for a Service that the ledger does not name as its holder. */
  contradictsLedger: boolean;
  /** Other load balancers' Services that show a port which it is granted, and have no lease on it yet. */
  unrecorded: ServiceKey[];
}

/** No ports, for no reason yet. */
export const UNDECIDED: Decision = {
  grants: [],
  placements: [],
  caveats: [],
  pendingPorts: { awaits: [], hasTurn: true, unmet: [], inherits: [], successorMarks: [] },
  preconditions: { blockers: [], unread: [], opensPorts: false, contradictsLedger: false, unrecorded: [] },
};
