import type { RouterPlan } from '../announce/router-plan.js';
import type { Ingress } from '../kube/objects.js';
import { describeProblem } from '../messages/problems.js';
import { publicSideOf } from '../model/mapping.js';
import { portName } from '../model/ports.js';
import type { Problem } from '../model/problem.js';
import type { PublicCondition } from '../model/public-condition.js';
import { mappedCondition } from '../model/public-condition.js';
import { printable } from '../util/errors.js';

/** What a Service's status says of the router. `caveats` are those of its decision. */
export function publicConditionFor({ mapped, problem }: RouterPlan, caveats: Problem[]): PublicCondition | undefined {
  if (mapped) return mappedCondition(mapped);
  const refusal = caveats.find(({ code }) => code === 'router-not-allowed' || code === 'router-hides-visitors');
  const cause = refusal ?? problem;
  return (
    cause && {
      status: 'False',
      reason: refusal ? 'NotAllowed' : 'NotMapped',
      message: printable(describeProblem(cause)),
    }
  );
}

/** Under the router's address, a status lists the router's numbers. */
export function withPublicPorts(ingress: Ingress[], { mapped }: RouterPlan): Ingress[] {
  if (!mapped?.isShown) return ingress;
  const routed = new Map(mapped.ports.map((port) => [portName(port), port]));
  return ingress.map((entry) => ({
    ...entry,
    ports: entry.ports?.map((port) => ({ ...port, ...publicSideOf(routed.get(portName(port)) ?? port) })),
  }));
}
