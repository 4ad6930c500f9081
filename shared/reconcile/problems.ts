import { PIN } from '../annotations/names.js';
import { describeObstacle } from '../messages/ports.js';
import type { ProblemWords } from '../messages/problems.js';
import { OUR_CLASS } from '../model/classes.js';
import type { HostRefusal } from '../model/obstacle.js';
import { runName, runsOf } from '../model/port-runs.js';
import type { Protocol } from '../model/ports.js';

const REASONS: Record<string, string> = {
  'status-contested': 'StatusContested',
  'awaiting-node-reports': 'ForwardingPending',
  'status-cut': 'NotHonoured',
  'annotations-refused': 'NotHonoured',
};

/** Why a Service that has its ports is not forwarded or shown, or not on all of them. */
type ReconcileProblem =
  | { code: 'no-source-range-of-family' }
  | { code: 'no-address'; pool: string; families: string[] }
  | { code: 'no-selected-node'; pool: string }
  | { code: 'no-private-address'; pool: string }
  | { code: 'no-agent'; pool: string }
  | { code: 'awaiting-node-reports'; nodes: string[] }
  | { code: 'status-contested'; writer: string }
  | { code: 'status-cut'; shown: number; all: number }
  | { code: 'annotations-refused'; reason: string }
  | { code: 'namespace-terminating' }
  | { code: 'write-refused'; reason: string }
  | { code: 'host-refused-ports'; ports: Map<string, HostRefusal> };

declare module '../model/problem.js' {
  interface ProblemsBySource {
    reconcile: ReconcileProblem;
  }
}

export const reconcileProblems: ProblemWords<ReconcileProblem> = {
  messages: {
    'no-source-range-of-family': () => ['loadBalancerSourceRanges has no range of its IP family', 'add one'],
    'no-address': ({ pool, families }) => [
      `pool ${pool} has no ${families.join(' or ')} address now`,
      'check its addresses and its ipFamily',
    ],
    'no-selected-node': ({ pool }) => [
      `the nodeSelector of pool ${pool} matches none of its nodes`,
      'label a node, or change the selector',
    ],
    'no-private-address': ({ pool }) => [
      `it must stay private, and the Internet may reach every address of pool ${pool}`,
      "give it a private one, such as a VPN's, in the pool's addressesFor, or use kubectl port-forward",
    ],
    'no-agent': ({ pool }) => ['it shows no address yet', `is "portlease agent --pool ${pool}" running?`],
    'awaiting-node-reports': ({ nodes }) => [
      `portlease node has not yet reported the listening ports of ${nodes.join(', ')}`,
      'this waits for a minute at most',
    ],
    'status-contested': ({ writer }) => [
      `${writer} keeps overwriting its status, so portlease writes it less and less often`,
      `stop that controller, or give the Service the class ${OUR_CLASS}`,
    ],
    'status-cut': ({ shown, all }) => [
      `its status would be too large, so it shows only ${shown} of its ${all} addresses`,
      'all of them answer. To show more, split the Service',
    ],
    'annotations-refused': ({ reason }) => [
      `it has no room for portlease's annotations (${reason})`,
      'shorten its own',
    ],
    'namespace-terminating': () => ['its namespace is being deleted', 'its ports are released with it'],
    'write-refused': ({ reason }) => [`the API server refused a change (${reason})`, 'let portlease make it'],
    'host-refused-ports': ({ ports }) => [describeHostRefusals(ports), `free it, or pin another port with ${PIN}`],
  },
  eventOf: ({ code }) => ({
    reason: REASONS[code] ?? 'ForwardingFailed',
    type: code === 'awaiting-node-reports' ? 'Normal' : 'Warning',
  }),
};

/** `refusals` are by `portName`. */
function describeHostRefusals(refusals: ReadonlyMap<string, HostRefusal>): string {
  const ports = [...refusals].map(([name, refusal]) => {
    const [port, protocol] = name.split('/');
    return { port: Number(port), protocol: protocol as Protocol, cause: describeObstacle(refusal) };
  });
  return runsOf(ports, undefined, ({ cause }) => cause)
    .map((run) => `${runName(run)} ${run[0].cause}`)
    .join('; ');
}
