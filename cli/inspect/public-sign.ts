// Many people forward ports 80 and 443 to their ingress controller by hand, which portlease can't see. The sign of it is
// a host in one of that controller's routes that resolves to a public address.

import dns, { Resolver } from 'node:dns/promises';
import type { IngressController } from '../../features/host-names/host-name.js';
import { isLocalName } from '../../features/host-names/host-name.js';
import { describeRoute } from '../../features/host-names/routes/route.js';
import { hostsServedBy } from '../../features/host-names/routes/served-hosts.js';
import type { Routing } from '../../features/host-names/routes/source.js';
import { isPublicAddress } from '../../shared/util/ip.js';

const DNS_TIMEOUT_MS = 2000;
const MAX_HOSTS = 500;

/** By this machine's DNS servers. There are none if those are silent. */
export async function addressesInDns(name: string): Promise<string[]> {
  const resolver = new Resolver({ timeout: DNS_TIMEOUT_MS, tries: 1 });
  resolver.setServers(dns.getServers());
  const answers = [resolver.resolve4(name), resolver.resolve6(name)];
  return (await Promise.all(answers.map((answer) => answer.catch(() => [])))).flat();
}

/**
 * As in "blog.example.org, of the Ingress default/blog, resolves to the public address 203.0.113.7".
 * With no `controller`, the routes of every controller count.
 */
export async function findPublicSign(
  controller: Pick<IngressController, 'serves'> | undefined,
  routing: Routing,
): Promise<string | undefined> {
  const routes = routing.routes.all().sort((a, b) => Number(Boolean(a.writtenFor)) - Number(Boolean(b.writtenFor)));
  const served = routes.flatMap((route) =>
    (controller ? hostsServedBy(controller, route, routing) : route.hosts).map((host) => ({ host, route })),
  );
  const candidates = served.filter(({ host }) => !isLocalName(host)).slice(0, MAX_HOSTS);
  const signs = await Promise.all(
    candidates.map(async ({ host, route }) => {
      const address = (await addressesInDns(host.replace('*', 'any-app'))).find(isPublicAddress);
      return address && `${host}, of the ${describeRoute(route)}, resolves to the public address ${address}`;
    }),
  );
  return signs.find(Boolean);
}
