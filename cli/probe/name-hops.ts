import { isIP } from 'node:net';
import { assignedTo } from '../../shared/annotations/assigned.js';
import { assignedName, assignedUrls } from '../../shared/annotations/host.js';
import { OUTPUT_SUFFIX } from '../../shared/annotations/names.js';
import type { Service } from '../../shared/kube/objects.js';
import { statusAddresses } from '../../shared/kube/service.js';
import { isLocalName, WEB_PORTS } from '../../shared/model/host-name.js';
import { portName } from '../../shared/model/ports.js';
import type { Hop } from './hop.js';
import { failed, passed } from './hop.js';
import { resolveName } from './resolve.js';
import { head } from './sockets.js';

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

/** Whether the ingress controller sends each of its URLs to the Service. */
export function ingressHops(service: Service, addresses: Map<string, string>): Promise<Hop[]> {
  const { namespace, name } = service.metadata;
  const hops = [...assignedUrls(service)].map(async ([port, text]): Promise<Hop> => {
    const url = new URL(text);
    const isTls = url.protocol === 'https:';
    const address = addresses.get(url.hostname) ?? '';
    const reply = await head(url, address, WEB_PORTS[isTls ? 'https' : 'http']);
    if (!reply)
      return failed('ingress', [`${text} gets no reply from ${address}`, "probe the ingress controller's Service"]);
    if ([502, 503, 504].includes(reply.status))
      return failed('ingress', [
        `${text} answers ${reply.status}, so the ingress may not reach the app`,
        "check that the port speaks HTTP, any NetworkPolicy, and the app's log",
      ]);
    // Many apps have no page at /. If the 404 is the app's own, its leased port gives the same.
    const outside = assignedTo(service).find((grant) => portName(grant) === port)?.outside;
    const direct = reply.status === 404 && outside ? await head(url, address, outside) : reply;
    if (direct?.status === reply.status && direct.certificate === reply.certificate)
      return passed('ingress', `${text} answers ${reply.status}`);
    const route = `${isTls ? 'ingressroutetcp' : 'ingress'} ${name}${OUTPUT_SUFFIX}`;
    return failed('ingress', [
      `the ingress has no route for ${text}`,
      `see kubectl -n ${namespace} describe ${route}, and the controller's log`,
    ]);
  });
  return Promise.all(hops);
}
