import { isIP } from 'node:net';
import { assignedName } from '../../features/host-names/annotations.js';
import { withCurrentAddresses } from '../../features/host-names/controller-addresses.js';
import type { HostNameProblem } from '../../features/host-names/host-name.js';
import { LOCAL_DOMAIN } from '../../features/host-names/host-name.js';
import { webServiceOf } from '../../features/host-names/listener-bindings.js';
import type { Api } from '../../shared/kube/api.js';
import { pathOf } from '../../shared/kube/paths.js';
import type { Finding } from '../../shared/messages/finding.js';
import { note, warning } from '../../shared/messages/finding.js';
import { explainProblem } from '../../shared/messages/problems.js';
import type { Pool } from '../../shared/model/pool.js';
import type { DriftReport } from '../../shared/sweep/listing.js';
import { familyOf } from '../../shared/util/ip.js';
import type { CheckResult, Diagnosis } from './check.js';
import { causeOf, orElse } from './check.js';
import { addressesInDns, findPublicSign } from './public-sign.js';

/** Whether each pool's names have an ingress controller to lead to. `checkAnnouncements` reports on each Service. */
export async function checkHostNames(api: Api, { state, leases, services }: DriftReport): Promise<CheckResult> {
  if (!state.routing) return 'no pool has hostNames';
  const problems = state.config.pools.flatMap((pool): HostNameProblem | [] => {
    const controller = state.routing?.controllers.get(pool.name);
    if (!controller) return [];
    const binding = 'code' in controller ? controller : webServiceOf({ controller, pool, leases, state });
    if ('code' in binding) return binding;
    const gateway = 'gateway' in controller ? controller.gateway : undefined;
    const name = `any-app.${pool.hostNames?.domain}`;
    return gateway && gateway.listeners.length === 0 ? { code: 'no-listener', name, gateway: gateway.key } : [];
  });
  const findings = problems.map((problem): Diagnosis => {
    const [cause, remedy] = explainProblem(problem);
    const message = cause.replace(/^it gets no host name/, 'no Service gets a host name');
    return { ...warning(message, remedy), cause: causeOf(problem) };
  });
  const checks = state.config.pools.flatMap((pool) => [
    checkDnsRecord(pool, { state, leases, services }),
    checkPublicSign(pool, state),
    checkIssuer(api, pool),
  ]);
  findings.push(...(await Promise.all(checks)).flat());
  return orElse(findings, `Services with a host name: ${services.filter(assignedName).length}`);
}

/** Names that nobody asked for are open to whoever reaches the controller, unless they have a login. */
async function checkPublicSign({ name, hostNames }: Pool, { routing }: DriftReport['state']): Promise<Finding[]> {
  const controller = routing?.controllers.get(name);
  if (!hostNames?.automatic || !routing || !controller || 'code' in controller) return [];
  const sign = await findPublicSign(controller, routing);
  if (!sign) return [];
  const message = `${sign}. If the Internet reaches that controller, it also reaches every app that has a name`;
  const remedy = 'set hostNames.automatic to false, or give the public apps a controller of their own';
  return [
    hostNames.routeAnnotations
      ? note(message, `check that routeAnnotations has a login, or ${remedy}`)
      : warning(message, remedy),
  ];
}

/** cert-manager would wait for a missing one for good, and say so only in a CertificateRequest. */
async function checkIssuer(api: Api, { hostNames }: Pool): Promise<Finding[]> {
  const issuer = hostNames?.clusterIssuer;
  if (!issuer || (await api.get(pathOf('ClusterIssuer', undefined, issuer)))) return [];
  return [
    warning(
      `there is no ClusterIssuer ${issuer}, so names get no certificate`,
      'install cert-manager and create it, or correct hostNames.clusterIssuer',
    ),
  ];
}

/** Only a note, since this host's DNS server may not be the one that the clients use. */
async function checkDnsRecord(
  pool: Pool,
  { state, leases, services }: Pick<DriftReport, 'state' | 'leases' | 'services'>,
): Promise<Finding[]> {
  const { hostNames } = pool;
  const controller = state.routing?.controllers.get(pool.name);
  const ingresses = controller && 'services' in controller ? controller.services : [];
  const [target] = ingresses.flatMap((each) => withCurrentAddresses(each, pool, state, leases).shown);
  if (!hostNames || hostNames.domain === LOCAL_DOMAIN || !target) return [];
  const { domain } = hostNames;
  const name = services.map(assignedName).find((each) => each?.endsWith(`.${domain}`)) ?? `any-app.${domain}`;
  if ((await addressesInDns(name)).length > 0) return [];
  const type = !isIP(target) ? 'CNAME' : familyOf(target) === 'IPv4' ? 'A' : 'AAAA';
  return [
    {
      level: 'note',
      message: `${name} does not resolve here`,
      remedy: `add the DNS record *.${domain} ${type} ${target}`,
    },
  ];
}
