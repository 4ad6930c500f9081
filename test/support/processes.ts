import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { expect } from 'vitest';
import { parse } from 'yaml';
import { poll } from '../../shared/util/sleep.js';

export const ROOT = resolve(import.meta.dirname, '../..');
/** The checkout whose program runs. The benchmark can set another commit's. */
export const BUILD = process.env.BENCH_BUILD ?? ROOT;
export const PORTLEASE = resolve(BUILD, 'dist/portlease.cjs');
export const frameworkIn = (root) => resolve(root, 'node_modules/@google-cloud/functions-framework/build/src/main.js');
export const FRAMEWORK = frameworkIn(ROOT);
export const HELM = process.env.TEST_HELM;

/** A process's resident size: by default the most that it has had, and with `VmRSS` what it has now. */
export const megabytesOf = (pid, field = 'VmHWM') =>
  Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) / 1024;

/** A process that a test started. */
export class Running {
  stdout = '';
  stderr = '';
  child;
  ended;

  constructor([program, ...args], { env = {}, input = undefined, staysOpen = false, ...options } = {}) {
    this.child = spawn(program, args, { ...options, env: { ...process.env, ...env } });
    this.child.stdout.on('data', (chunk) => {
      this.stdout += chunk;
    });
    this.child.stderr.on('data', (chunk) => {
      this.stderr += chunk;
    });
    this.child.stdin.on('error', () => {});
    if (!staysOpen) this.child.stdin.end(input);
    this.ended = once(this.child, 'close').then(([code]) => code);
  }

  get alive() {
    return this.child.exitCode === null && this.child.signalCode === null;
  }

  peakMegabytes() {
    return megabytesOf(this.child.pid);
  }

  async says(pattern, seconds = 45) {
    const found = () => `${this.stdout}\n${this.stderr}`.match(pattern);
    await poll(seconds, async () => found() || !this.alive, 10);
    if (!found()) throw new Error(`it did not say ${pattern}:\n${this.stdout}\n${this.stderr}`);
    return found();
  }

  async stop(signal = 'SIGKILL') {
    if (this.alive) this.child.kill(signal);
    return this.ended;
  }
}

export async function run(command, options = {}) {
  const running = new Running(command, options);
  const code = await running.ended;
  return { code, stdout: running.stdout, stderr: running.stderr };
}

/** The output of a command that must succeed. */
export async function succeed(command, options = {}) {
  const { code, stdout, stderr } = await run(command, options);
  expect(code, `${command.join(' ')}\n${stdout}\n${stderr}`).toBe(0);
  return stdout;
}

/** The program and the memory settings of a replica's pod. */
export function asInPod() {
  const chart = resolve(BUILD, 'deploy/chart');
  const [{ env }] = parse(readFileSync(resolve(chart, 'workloads/server.yaml'), 'utf8')).spec.template.spec.containers;
  const settings = env.filter(({ name }) => name.startsWith('MALLOC_')).map(({ name, value }) => [name, value]);
  return { program: loaderIn(resolve(chart, 'charts/code/files')), env: Object.fromEntries(settings) };
}

/** Node's arguments that run the replicas' code from the ConfigMaps' files. */
function loaderIn(files) {
  // The benchmark also runs the last release, which has a file for that.
  if (existsSync(resolve(files, 'start.cjs'))) return [resolve(files, 'start.cjs')];
  const { script } = JSON.parse(readFileSync(resolve(files, 'bundle.json'), 'utf8')).server;
  return [...script.slice(0, -1), resolve(files, 'server')];
}
