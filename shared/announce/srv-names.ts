import type { ServiceKey } from '../kube/service.js';
import { inSameNamespace } from '../kube/service.js';
import type { Names } from '../used-ports/names.js';
import type { AnnouncementProblem } from './problem.js';
import type { SrvWish } from './wishes.js';

export interface SrvPlan {
  /** The records that may be written. */
  records: SrvWish[];
  /** The DNS names that the Service must hold for them. */
  names: string[];
  problems: AnnouncementProblem[];
}

/** Leaves out each record whose name or target is another Service's. */
export function planSrvNames(key: ServiceKey, wishes: SrvWish[], held: Names, now: number): SrvPlan {
  const plan: SrvPlan = { records: [], names: [], problems: [] };
  const room = wishes.length > 0 ? held.roomFor(key, now) : 0;
  for (const wish of wishes) {
    const ofName = held.otherHolder(wish.name, key, now);
    const ofTarget = held.otherHolder(wish.host, key, now);
    // A chart's TCP and UDP Services may share a target. The one that holds it writes its address records.
    const names = [...new Set([...plan.names, wish.name, ...(ofTarget ? [] : [wish.host])])];
    if (ofName) plan.problems.push({ code: 'name-taken', name: wish.name, holder: ofName });
    else if (ofTarget && !inSameNamespace(ofTarget, key))
      plan.problems.push({ code: 'name-taken', name: wish.host, holder: ofTarget });
    else if (names.length > room) plan.problems.push({ code: 'too-many-names', name: wish.name });
    else Object.assign(plan, { names, records: [...plan.records, wish] });
  }
  return { ...plan, problems: plan.problems.slice(0, 5) };
}
