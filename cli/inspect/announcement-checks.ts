import { isExpected } from '../../features/host-names/problems.js';
import { SRV } from '../../features/publish/annotations.js';
import { configMapOutput } from '../../features/publish/config-map.js';
import { sharedPortsOf } from '../../features/sharing/annotations.js';
import { isMapped } from '../../features/sharing/mapping.js';
import { mappingsIn } from '../../features/sharing/node-record.js';
import { withoutExpiredShare } from '../../server/views/share.js';
import { stalePodsOf } from '../../server/views/stale-pods.js';
import type { Api } from '../../shared/kube/api.js';
import { annotationOf, keyOf } from '../../shared/kube/service.js';
import { warning } from '../../shared/messages/finding.js';
import { storedIn } from '../../shared/outputs/output.js';
import { hasPublishingAnnotation } from '../../shared/outputs/publishing.js';
import type { DriftReport } from '../../shared/sweep/listing.js';
import type { CheckResult } from './check.js';
import { orElse, problemOf } from './check.js';
import { checkExternalDns } from './external-dns-check.js';
import { tunnelLines } from './tunnel-state.js';

/** The ConfigMaps, SRV records and mappings that Services ask for. */
export async function checkAnnouncements(
  api: Api,
  { services: stored, drifts, state, observed }: DriftReport,
): Promise<CheckResult> {
  const now = api.serverTime();
  const services = stored.map((service) => withoutExpiredShare(service, now));
  const findings = drifts.flatMap(({ key, unannounced }) =>
    unannounced
      // These describe a choice that the Service's owner made.
      .filter(({ code }) => !['host-may-differ', 'partly-mapped', 'host-needs-consent'].includes(code))
      .filter((problem) => !isExpected(problem))
      .map((problem) => problemOf(key, problem)),
  );
  for (const service of services.filter(hasPublishingAnnotation)) {
    const { outputs } = await observed(keyOf(service));
    for (const { explanation } of await stalePodsOf(api, service, storedIn(outputs, configMapOutput)))
      findings.push(warning(`${keyOf(service)}: ${explanation[0]}`, explanation[1]));
  }
  if (services.some((service) => annotationOf(service, SRV))) findings.push(...(await checkExternalDns(api)));
  for (const { name, router } of state.config.pools) {
    for (const key of new Set(router?.keepFor.values())) {
      if (services.some((service) => keyOf(service) === key && sharedPortsOf(service).ports.size > 0)) continue;
      findings.push(
        warning(
          `router.keepFor of pool ${name} names ${key}, which does not ask for the router`,
          `run portlease share ${key}`,
        ),
      );
    }
  }
  const asking = services.filter(hasPublishingAnnotation).length;
  if (asking === 0) return orElse(findings, 'no Service asks for a ConfigMap, an SRV record or the router');
  const routers = mappingsIn(state.nodeReports)
    .filter((mapping) => isMapped(mapping, now))
    .map(({ gateway, via, wanAddress }) => `. The router ${gateway} maps ports of ${wanAddress} by ${via}`);
  return orElse(
    findings,
    `Services that ask for a ConfigMap, an SRV record or the router: ${asking}${[...new Set(routers)].join('')}`,
  );
}

/** It says nothing where no node has a tunnel. */
export function checkTunnel({ state: { config, network, nodeReports } }: DriftReport): CheckResult {
  // A node may be left out on purpose. A Service whose pod runs there gets a finding of its own.
  const nodes = network.nodes.flatMap(({ name }) => (nodeReports.byNode.get(name)?.tunnel ? name : []));
  const lines = tunnelLines(config.pools, nodes, nodeReports);
  const faults = lines.flatMap(({ subject, message, remedy }) =>
    remedy ? warning(`${subject}: ${message}`, remedy) : [],
  );
  return lines.length > 0
    ? orElse(faults, lines.map(({ subject, message }) => `${subject}: ${message}`).join('. '))
    : [];
}
