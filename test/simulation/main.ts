import { fork } from 'node:child_process';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { parseArgs } from 'node:util';
import { numbers } from '../support/services.js';
import { simulate } from './simulation.js';

const OPERATIONS_PER_SEED = 2000;

const { values } = parseArgs({
  options: {
    operations: { type: 'string', default: '1000000' },
    'first-seed': { type: 'string', default: '1' },
    /** Prints every change and log line of this one seed. */
    trace: { type: 'string' },
  },
});

async function runAll() {
  const began = Date.now();
  const seeds = numbers(Number(values['first-seed']), Math.ceil(values.operations / OPERATIONS_PER_SEED));
  const totals = { operations: 0, failedSeeds: 0 };
  const work = async () => {
    const worker = fork(process.argv[1], { execArgv: ['--max-semi-space-size=64'] });
    worker.on('exit', (code) => code && process.exit(1));
    for (let seed = seeds.shift(); seed !== undefined; seed = seeds.shift()) {
      worker.send(seed);
      const [{ violations, digest: _, ...counts }] = await once(worker, 'message');
      for (const [name, count] of Object.entries(counts)) totals[name] = (totals[name] ?? 0) + count;
      totals.operations += OPERATIONS_PER_SEED;
      if (totals.operations % 100_000 === 0) console.log(`${totals.operations} operations`);
      if (violations.length === 0) continue;
      totals.failedSeeds++;
      console.log(`seed ${seed}: ${violations[0]}. To replay it: npm run simulate -- --trace=${seed}`);
    }
    worker.disconnect();
  };
  await Promise.all(Array.from({ length: availableParallelism() }, work));
  console.log(JSON.stringify({ ...totals, seconds: Math.round((Date.now() - began) / 1000) }));
  process.exitCode = totals.failedSeeds > 0 ? 1 : 0;
}

if (process.send) {
  // Each refusal and lost race is an Error. A replay has their stacks.
  Error.stackTraceLimit = 0;
  process.on('message', async (seed) => process.send(await simulate(seed, OPERATIONS_PER_SEED)));
} else if (values.trace) {
  const print = (step) => console.log(JSON.stringify(step));
  void simulate(Number(values.trace), OPERATIONS_PER_SEED, { trace: print }).then(print);
} else void runAll();
