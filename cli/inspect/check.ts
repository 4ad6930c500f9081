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

/** For a message of the form "what is wrong: what to do". */
export function fromMessage(level: Problem['level'], text: string, fallback: string): Problem {
  const at = text.lastIndexOf(': ', text.search(/: (set|upgrade) /) + 1);
  return at > 0
    ? { level, message: text.slice(0, at), remedy: text.slice(at + 2) }
    : { level, message: text, remedy: fallback };
}
