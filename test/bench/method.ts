import { once } from 'node:events';
import { appendFileSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ROOT, succeed } from '../support/processes.js';

const RESULTS = join(ROOT, 'docs/internals/benchmark.json');
export const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 5);

let turn;

/** Beside another commit's run, this lets that one go on, and waits until it gives the machine back. */
async function nextTurn() {
  if (!process.env.BENCH_TURNS) return;
  const last = turn;
  turn = connect(process.env.BENCH_TURNS);
  await once(turn, 'connect');
  last?.destroy();
  await once(turn, 'data');
  turn.unref();
}
await nextTurn();

export const percentile = (values, share) =>
  values.toSorted((a, b) => a - b)[Math.min(Math.floor(values.length * share), values.length - 1)];
export const median = (values) => percentile(values, 0.5);

export async function timed(work) {
  const began = performance.now();
  await work();
  return performance.now() - began;
}

/** Runs each variant once a round, in an order that rotates, after one round that warms up and is not counted. */
export async function interleaved(variants, { warmsUp = true, rounds = ROUNDS } = {}) {
  const names = Object.keys(variants);
  const samples = Object.fromEntries(names.map((name) => [name, []]));
  for (let round = warmsUp ? 0 : 1; round <= rounds; round++) {
    await nextTurn();
    for (const [index] of names.entries()) {
      const name = names[(index + round) % names.length];
      const sample = await variants[name]();
      if (round > 0) samples[name].push(sample);
    }
  }
  return samples;
}

/** Stores one row. Its ratio is the median of each round's own, which takes out the machine's drift. */
export function record(id, ours, reference = undefined) {
  const round = (value) => Number(value.toPrecision(3));
  const ratios = reference?.map((value, index) => ours[index] / value);
  const row = {
    ours: round(median(ours)),
    reference: reference && round(median(reference)),
    ratio: ratios && round(median(ratios)),
    spread: ratios && [Math.min(...ratios), Math.max(...ratios)].map(round),
  };
  console.log(id, JSON.stringify(row));
  if (process.env.BENCH_SAMPLES) appendFileSync(process.env.BENCH_SAMPLES, `${JSON.stringify([id, ours])}\n`);
  if (process.env.BENCH_BUILD) return;
  const rows = existsSync(RESULTS) ? JSON.parse(readFileSync(RESULTS, 'utf8')) : {};
  writeFileSync(RESULTS, `${JSON.stringify({ ...rows, [id]: row }, null, 2)}\n`);
}

/** Requests a second. A run with errors would measure something else. */
export async function wrk(url, ...flags) {
  const output = await succeed(['wrk', '-t1', '-c16', '-d2s', ...flags, url]);
  if (/Non-2xx|connect [1-9]|timeout [1-9]/.test(output)) throw new Error(output);
  return Number(/Requests\/sec:\s+([\d.]+)/.exec(output)[1]);
}

/** The CPU time that a process has used, once it has been all but idle for two seconds. */
export async function cpuMsWhenQuiet({ child }) {
  const read = () =>
    readFileSync(`/proc/${child.pid}/stat`, 'utf8')
      .split(' ')
      .slice(13, 15)
      .reduce((sum, ticks) => sum + 10 * ticks, 0);
  for (let last = Number.NEGATIVE_INFINITY; read() - last > 50; await sleep(2000)) last = read();
  return read();
}
