import type { Decision } from '../allocator/decide.js';
import { routedAt } from '../annotations/announcements.js';
import { keeperOf, portsToMap } from '../announce/router-target.js';
import { keyOf } from '../kube/service.js';
import { describeNewlyPublic, describePublicHosts } from '../messages/announcements.js';
import { withPublicNumbers } from '../model/mapping.js';
import { portName } from '../model/ports.js';
import { publicHostsBehind } from '../names/exposure.js';
import type { NamingState } from '../names/state.js';
import type { RouteSource } from '../routes/source.js';
import type { Candidate } from './candidate.js';

/** Warns of each port that this request opens to the Internet, and of the hosts that a controller then serves there. */
export async function publicWarnings(
  routes: RouteSource,
  { service, old }: Candidate,
  decision: Decision,
  state: NamingState,
  now: number,
): Promise<string[]> {
  const routed = portsToMap(service, decision, now).filter((port) => !keeperOf(port, keyOf(service), decision));
  if (routed.length === 0) return [];
  const had = old?.spec.type === 'LoadBalancer' ? routedAt(old, now) : undefined;
  const opened = withPublicNumbers(decision.grants, routed).filter((grant) => !had?.has(portName(grant)));
  if (opened.length === 0) return [];
  const hosts = await publicHostsBehind(service, state, routes);
  return [describeNewlyPublic(opened), ...(hosts.length > 0 ? [describePublicHosts(hosts)] : [])];
}
