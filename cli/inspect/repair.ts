import { ignoring } from '../../shared/kube/api-error.js';
import { pathOf } from '../../shared/kube/paths.js';
import type { Parts } from '../../shared/portlease.js';
import { Portlease } from '../../shared/portlease.js';
import { POLICY_NAME, serviceAccountUser } from '../installation/objects.js';
import type { Format } from '../io/output.js';
import { printData } from '../io/output.js';

/** Returns whether nothing failed, or in a dry run nothing needs repair. */
export async function repair(
  own: Portlease,
  { dryRun = false, output }: { dryRun?: boolean; output: Format },
): Promise<boolean> {
  const report = await (dryRun ? own : await allowedToWriteCompanions(own)).sweeper.sweep({ dryRun });
  const failed = new Map(report.failures.map(({ subject, error }) => [subject, `failed: ${error}`]));
  const faulty = new Set(report.pending.flatMap(({ subject, state }) => (state === 'faulty' ? subject : [])));
  const targets = new Set(report.repairs.map(({ subject }) => subject));
  const rows = [
    ...report.repairs.map(({ subject, action }) => [
      subject,
      action,
      dryRun
        ? 'dry run'
        : (failed.get(subject) ?? (faulty.has(subject) ? 'not served in full: see portlease explain' : 'done')),
    ]),
    ...[...failed]
      .filter(([subject]) => !targets.has(subject))
      .map(([subject, error]) => [subject, 'reconcile', error]),
  ];
  printData(output, report, [['SUBJECT', 'REPAIR', 'RESULT'], ...rows], 'Nothing needs repair.');
  return dryRun ? report.repairs.length === 0 : failed.size === 0;
}

/** Where the policy is installed only portlease's ServiceAccount may write a companion, so an admin acts as that. */
async function allowedToWriteCompanions(
  cluster: Parts<'api' | 'namespace' | 'log' | 'sweeper'>,
): Promise<Parts<'sweeper'>> {
  const { api, namespace, log } = cluster;
  const policy = await api.get(pathOf('ValidatingAdmissionPolicyBinding', undefined, POLICY_NAME)).catch(ignoring(403));
  return policy ? new Portlease(api.as(serviceAccountUser(namespace)), namespace, log) : cluster;
}
