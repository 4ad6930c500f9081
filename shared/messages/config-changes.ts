import type { ConfigChange, Effect } from '../model/config-change.js';
import { isLoss } from '../model/config-change.js';
import { numbersFrom, outsidePorts, runName } from '../model/port-runs.js';
import { describeProblem, explainProblem } from './problems.js';

/** Completes a sentence that begins with the Service's name. */
export function describeEffect(effect: Effect): string {
  switch (effect.code) {
    case 'port-moves':
      return `would move ${runName(effect.run)} from ${outsidePorts(effect.run)} to ${numbersFrom(effect.to, effect.run.length)}, and not back`;
    case 'port-closes': {
      const cause = effect.problem ? `: ${explainProblem(effect.problem)[0]}` : '';
      return `would close ${runName(effect.run)} on ${outsidePorts(effect.run)}${cause}`;
    }
    case 'loses-addresses':
      return `would lose the address ${effect.addresses.join(', ')}`;
    case 'gains-addresses':
      return `would be opened on the new address ${effect.addresses.join(', ')}`;
    case 'loses-name':
      return `would no longer be served at ${effect.url}`;
    case 'gains-name':
      return `would be served at ${effect.url}`;
    case 'not-taken-over':
      return `would not be taken over: ${describeProblem(effect.problem).replace(/^it stays with its load balancer, since /, '')}`;
    case 'loses-pool':
      return `would lose its pool ${effect.pool}, and keep its ports as they are`;
  }
}

/** One line for each Service, those that lose something first. */
export function describeChanges(changes: ConfigChange[]): string[] {
  const losses = ({ effects }: ConfigChange): number => (effects.some(isLoss) ? 1 : 0);
  return changes
    .toSorted((a, b) => losses(b) - losses(a))
    .map(({ service, effects }) => `${service} ${effects.slice(0, 3).map(describeEffect).join('; ')}`);
}
