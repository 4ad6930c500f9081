/** `failure`: portlease can't do its job. `warning`: it can, and something needs a look. */
export interface Problem {
  level: 'warning' | 'failure';
  message: string;
  remedy: string;
}

/** What is wrong, or one line on what was found well. */
export type CheckResult = Problem[] | string;

export function warning(message: string, remedy: string): Problem {
  return { level: 'warning', message, remedy };
}

export function failure(message: string, remedy: string): Problem {
  return { level: 'failure', message, remedy };
}

export function orElse(problems: Problem[], allWell: string): CheckResult {
  return problems.length > 0 ? problems : allWell;
}

/** For a message of the form "what is wrong: set ..." or "...: upgrade ...". */
export function failureFrom(text: string): Problem {
  const [message = text, remedy = ''] = text.split(/: (?=set |upgrade )/);
  return failure(message, remedy);
}
