import { groupsOf } from '../allocator/claim.js';
import { isCurrent } from '../allocator/lease.js';
import { outsideName, portName } from '../allocator/ports.js';
import type { HostRefusal } from '../allocator/refusal.js';
import { statusPorts } from '../allocator/service-status.js';
import type { Cluster } from '../cluster.js';
import type { ForwardingStatus } from '../dataplanes/data-plane.js';
import type { SettledPlan } from './leases.js';
import type { Observed } from './observe.js';
import type { Plan } from './plan.js';
import type { Retry } from './result.js';
import { retry } from './result.js';

interface Forwarded {
  kind: 'forwarded';
  /** Missing if the plan forwards nothing. */
  status?: ForwardingStatus;
  wrote: boolean;
}

export async function applyForwarding(cluster: Cluster, observed: Observed, desired: Plan): Promise<Forwarded | Retry> {
  for (const forwarder of desired.withdraw) await forwarder.withdraw();
  const { forward } = desired;
  const status = forward?.forwarder.inspect(forward.spec);
  if (!forward || status) return { kind: 'forwarded', status, wrote: desired.withdraw.length > 0 };

  let result = await forward.forwarder.apply(forward.spec);
  if (result.kind === 'created') {
    // A release that began before the helper existed has not withdrawn it, so the leases must still be unchanged.
    const leases = await cluster.ledger.read();
    if (![...desired.bound, ...desired.releasing].every((lease) => isCurrent(lease, leases))) {
      return retry('its leases changed while its helper was created');
    }
    if (await configChanged(cluster, observed)) return retry('the config changed while its helper was created');
    result = await result.forwarder.apply(forward.spec);
  }
  if (result.kind === 'created') return retry('its helper was created a second time');
  return result.kind === 'retry' ? result : { kind: 'forwarded', status: result.status, wrote: true };
}

/** During a stall, a new config may have reserved one of the Service's ports. */
export async function configChanged(cluster: Cluster, { state }: Observed): Promise<boolean> {
  return (await cluster.config.get()) !== state.config;
}

/**
 * `known`, plus the ports that the host has just refused and the ports that move together with them. Returns nothing
 * if there are none. A port that the status shows is waited for instead, since clients know it.
 */
export function portsToReplace(
  { forward, keepsRefusedPorts }: SettledPlan,
  forwarding: ForwardingStatus | undefined,
  known: Map<string, HostRefusal>,
): Map<string, HostRefusal> | undefined {
  if (!forward || !forwarding?.hostRefused?.size || keepsRefusedPorts) return undefined;
  const shown = new Set(statusPorts(forward.spec.service).map(portName));
  const refused = new Map(known);
  for (const group of groupsOf(forward.spec.grants.filter((grant) => !shown.has(outsideName(grant))))) {
    const refusal = group.map((grant) => forwarding.hostRefused?.get(outsideName(grant))).find(Boolean);
    if (refusal) for (const grant of group) refused.set(outsideName(grant), refusal);
  }
  return refused.size > known.size ? refused : undefined;
}
