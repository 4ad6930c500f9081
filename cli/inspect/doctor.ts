import { styleText } from 'node:util';
import type { OtherLoadBalancer } from '../../features/other-lbs/detection.js';
import { findOtherLoadBalancers } from '../../features/other-lbs/detection.js';
import { ConfigError } from '../../shared/config/parse.js';
import type { Finding } from '../../shared/messages/finding.js';
import { failure, passed } from '../../shared/messages/finding.js';
import type { Portlease } from '../../shared/portlease.js';
import type { DriftReport } from '../../shared/sweep/listing.js';
import { findDrift } from '../../shared/sweep/listing.js';
import { messageOf, printable } from '../../shared/util/errors.js';
import type { Format } from '../io/output.js';
import { printJson } from '../io/output.js';
import { checkAnnouncements, checkTunnel } from './announcement-checks.js';
import type { CheckResult, Diagnosis } from './check.js';
import { onePerCause } from './check.js';
import { checkConfigText, checkConfigWebhook } from './config-checks.js';
import { checkHostNames } from './host-name-check.js';
import { checkCertificate, checkKubernetes, checkPolicy, checkRbac, checkWebhook } from './installation-checks.js';
import { checkNetwork } from './network-check.js';
import { checkNodeReports, checkUsedPorts } from './node-checks.js';
import { checkBypasses, checkLedger, checkOtherLoadBalancers, checkServices } from './state-checks.js';

const MARKS = {
  ok: ['ok  ', 'green'],
  unknown: ['?   ', 'yellow'],
  note: ['NOTE', 'cyan'],
  warning: ['WARN', 'yellow'],
  failure: ['FAIL', 'red'],
} as const;

export async function diagnose(cluster: Portlease): Promise<Diagnosis[]> {
  // This throws if the API server does not answer, so that every other check need not say so.
  const kubernetes = await checkKubernetes(cluster);
  let report: Promise<DriftReport> | undefined;
  const state = (): Promise<DriftReport> => {
    report ??= cluster.config.get(true).then(() => findDrift(cluster, true));
    return report;
  };
  let found: Promise<OtherLoadBalancer[]> | undefined;
  const others = (): Promise<OtherLoadBalancer[]> => {
    found ??= state().then(({ services }) => findOtherLoadBalancers(cluster.api, services));
    return found;
  };
  const checks: Record<string, () => Promise<CheckResult>> = {
    kubernetes: async () => kubernetes,
    config: () => checkConfigText(cluster),
    edits: () => checkConfigWebhook(cluster),
    webhook: () => checkWebhook(cluster),
    certificate: () => checkCertificate(cluster),
    rights: () => checkRbac(cluster),
    policy: () => checkPolicy(cluster),
    network: async () => checkNetwork(await state()),
    ledger: async () => checkLedger(await state()),
    services: async () => checkServices(cluster, await state(), await others()),
    ports: async () => checkUsedPorts(await state()),
    node: async () => checkNodeReports(cluster, await state()),
    announce: async () => checkAnnouncements(cluster.api, await state()),
    tunnel: async () => checkTunnel(await state()),
    names: async () => checkHostNames(cluster.api, await state()),
    bypasses: async () => checkBypasses(cluster, await state()),
    rivals: async () =>
      checkOtherLoadBalancers(await state(), await others(), await cluster.config.leavesOutDefaultClass()),
  };
  const results = await Promise.all(
    Object.entries(checks).map(async ([check, run]): Promise<Diagnosis[]> => {
      const result = await run().catch((error: unknown): Finding[] => {
        // The check of the config reports that once.
        if (error instanceof ConfigError) return [];
        return [failure(`it could not be checked: ${messageOf(error)}`, 'run doctor again as a cluster admin')];
      });
      return typeof result === 'string' ? [passed(check, result)] : result.map((each) => ({ ...each, subject: check }));
    }),
  );
  return results.flat();
}

export function printDiagnoses(diagnoses: Diagnosis[], output: Format): void {
  if (output === 'json') {
    printJson(diagnoses.map(({ subject, level, message, remedy }) => ({ check: subject, level, message, remedy })));
    return;
  }
  for (const { subject = '', level, message, remedy } of onePerCause(diagnoses)) {
    const [mark, colour] = MARKS[level];
    console.log(`${styleText(colour, mark, { stream: process.stdout })}  ${subject.padEnd(12)} ${printable(message)}`);
    if (remedy) console.log(`${' '.repeat(19)}-> ${printable(remedy)}`);
  }
}
