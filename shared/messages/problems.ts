import { OLDEST_MINOR } from '../kube/version.js';
import type { Problem } from '../model/problem.js';
import { ANNOUNCEMENT_MESSAGES } from './announcements.js';
import type { Explanation, Messages } from './explanation.js';
import { CAVEAT_MESSAGES, FORWARDING_MESSAGES } from './forwarding.js';
import { BYPASS_MESSAGES, MISTAKE_MESSAGES, POSTPONEMENT_MESSAGES, REFUSAL_MESSAGES } from './ports.js';

const MESSAGES: Messages<Problem> = {
  ...REFUSAL_MESSAGES,
  ...POSTPONEMENT_MESSAGES,
  ...CAVEAT_MESSAGES,
  ...MISTAKE_MESSAGES,
  ...BYPASS_MESSAGES,
  ...FORWARDING_MESSAGES,
  ...ANNOUNCEMENT_MESSAGES,
  'kubernetes-too-old': ({ version }) => [
    `Kubernetes ${version} can't list Services by type`,
    `upgrade to 1.${OLDEST_MINOR} or later`,
  ],
};

export function explainProblem(problem: Problem): Explanation {
  return (MESSAGES[problem.code] as (problem: Problem) => Explanation)(problem);
}

export function describeProblem(problem: Problem): string {
  return explainProblem(problem).join(': ');
}
