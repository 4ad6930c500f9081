import { isIP } from 'node:net';
import { assignedName } from '../../shared/annotations/host.js';
import type { Service } from '../../shared/kube/objects.js';
import { statusAddresses } from '../../shared/kube/service.js';
import { isLocalName } from '../../shared/model/host-name.js';
import type { Hop } from './hop.js';
import { failed, passed } from './hop.js';
import { resolveName } from './resolve.js';

/** Resolves each name that the Service shows or is served at. Returns the hops, and each name's address. */
export async function nameHops(service: Service): Promise<{ hops: Hop[]; addresses: Map<string, string> }> {
  const names = [
    ...new Set([statusAddresses(service).filter((shown) => !isIP(shown)), assignedName(service) ?? []].flat()),
  ];
  const addresses = new Map<string, string>();
  const hops = names.map(async (name): Promise<Hop> => {
    const address = await resolveName(name);
    if (address) addresses.set(name, address);
    if (address) return passed('name', `${name} resolves to ${address}`);
    const remedy = isLocalName(name)
      ? "probe from the node's own network, and check that portlease node runs and that the node's firewall lets in 5353/UDP"
      : 'give it a DNS record, or its domain a wildcard record';
    return failed('name', [`${name} does not resolve`, remedy]);
  });
  return { hops: await Promise.all(hops), addresses };
}
