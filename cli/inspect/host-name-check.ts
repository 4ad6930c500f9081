import { entranceFor } from '../../shared/allocator/host-name.js';
import { assignedName } from '../../shared/annotations/host.js';
import { explainProblem } from '../../shared/messages/problems.js';
import type { HostNameProblem } from '../../shared/model/host-name.js';
import type { DriftReport } from '../../shared/sweep/listing.js';
import type { CheckResult } from './check.js';
import { orElse, warning } from './check.js';

/** Whether each pool's names have an ingress controller to lead to. `checkAnnouncements` reports on each Service. */
export function checkHostNames({ state, leases, services }: DriftReport): CheckResult {
  if (!state.ingresses) return 'no pool has hostNames';
  const problems = state.config.pools.flatMap((pool): HostNameProblem | [] => {
    const controller = state.ingresses?.controllers.get(pool.name);
    if (!controller) return [];
    const entrance = 'code' in controller ? controller : entranceFor('http', controller, pool, leases);
    return 'code' in entrance ? entrance : [];
  });
  const findings = problems.map((problem) => {
    const [cause, remedy] = explainProblem(problem);
    return warning(cause.replace(/^it gets no host name/, 'no Service gets a host name'), remedy);
  });
  return orElse(findings, `Services with a host name: ${services.filter(assignedName).length}`);
}
