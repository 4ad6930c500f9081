/** `failure`: portlease can't do its job. `warning`: it can, and something needs a look. `note`: the fault is an app's. */
export interface Finding {
  level: 'note' | 'warning' | 'failure';
  message: string;
  remedy: string;
}

/** The findings or, if there are none, one line that says what was checked. */
export type CheckResult = Finding[] | string;

export function warning(message: string, remedy: string): Finding {
  return { level: 'warning', message, remedy };
}

export function failure(message: string, remedy: string): Finding {
  return { level: 'failure', message, remedy };
}

export function orElse(problems: Finding[], allWell: string): CheckResult {
  return problems.length > 0 ? problems : allWell;
}
