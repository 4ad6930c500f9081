import type { Bypass, Caveat, Mistake, Postponement, Refusal } from '../allocator/refusal.js';
import type { AnnouncementProblem } from '../announce/problem.js';
import type { ForwardingProblem } from '../dataplanes/problem.js';
import type { OldKubernetes } from '../kube/version.js';
import { OLDEST_MINOR } from '../kube/version.js';
import { ANNOUNCEMENT_MESSAGES } from './announcements.js';
import { CAVEAT_MESSAGES, FORWARDING_MESSAGES } from './forwarding.js';
import { BYPASS_MESSAGES, MISTAKE_MESSAGES, POSTPONEMENT_MESSAGES, REFUSAL_MESSAGES } from './ports.js';

/** Anything that portlease tells a user is wrong. */
export type Problem =
  Refusal | Postponement | Caveat | Mistake | Bypass | ForwardingProblem | AnnouncementProblem | OldKubernetes;

export type Explanation = [cause: string, remedy: string];

/** The words for each code of a union. */
export type Messages<T extends { code: string }> = { [Each in T as Each['code']]: (problem: Each) => Explanation };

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
