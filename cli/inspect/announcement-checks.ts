import { isMapped, mappingsIn } from '../../shared/announce/mapping.js';
import { hasWishes } from '../../shared/announce/wishes.js';
import { explainProblem } from '../../shared/messages/problems.js';
import type { DriftReport } from '../../shared/reconcile/drift.js';
import type { CheckResult } from './check.js';
import { orElse, warning } from './check.js';

/** The ConfigMaps, SRV records and mappings that Services ask for. */
export function checkAnnouncements({ services, drifts, state }: DriftReport, now: number): CheckResult {
  const findings = drifts.flatMap(({ key, unannounced }) =>
    unannounced
      // These describe a choice that the Service's owner made.
      .filter(({ code }) => code !== 'host-may-differ' && code !== 'partly-mapped')
      .map((problem) => {
        const [cause, remedy] = explainProblem(problem);
        return warning(`${key}: ${cause}`, remedy);
      }),
  );
  const asking = services.filter(hasWishes).length;
  if (asking === 0) return orElse(findings, 'no Service asks for a ConfigMap, an SRV record or the router');
  const routers = mappingsIn(state.usedPorts.records)
    .filter((mapping) => isMapped(mapping, now))
    .map(({ gateway, via, wanAddress }) => `. The router ${gateway} maps ports of ${wanAddress} by ${via}`);
  return orElse(
    findings,
    `Services that ask for a ConfigMap, an SRV record or the router: ${asking}${[...new Set(routers)].join('')}`,
  );
}
