import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { packaged } from '../../../server/package-root.js';
import { InputError, messageOf } from '../../../shared/util/errors.js';
import { poll } from '../../../shared/util/sleep.js';
import { isRunning } from '../control-plane.js';
import type { Call, Reply } from './calls.js';
import { failure, send } from './calls.js';

/** What macOS allows. Linux allows a little more. */
const MAX_SOCKET_PATH_BYTES = 103;
const START_SECONDS = 60;

/** Settings for a real deployment. They would lead a function to another cluster, or make it turn dev's calls away. */
const DEPLOYMENT_VARIABLE = /^(PORTLEASE_(GKE_.*|CLUSTER|WEBHOOK_SECRET)|FUNCTION_.*|IGNORED_ROUTES)$/;

interface Instance {
  child: ChildProcess;
  listening: Promise<void>;
}

/** One function under the Functions Framework. As on a platform, a call that finds no process starts one. */
export class FunctionProcess {
  /** Given a port number, the framework would listen on every address of this machine. */
  private readonly socket: string;
  private instance?: Instance;

  constructor(
    readonly name: string,
    folder: string,
    private readonly kubeconfig: string,
    private readonly stopping: AbortSignal,
  ) {
    this.socket = join(folder, name);
    if (Buffer.byteLength(this.socket) > MAX_SOCKET_PATH_BYTES)
      throw new InputError(`${this.socket} is too long a path for a socket: set TMPDIR to a shorter folder`);
    process.once('exit', () => this.instance?.child.kill('SIGKILL'));
  }

  get pid(): number | undefined {
    return this.instance?.child.pid;
  }

  async call(call: Call): Promise<Reply> {
    try {
      await (this.instance ?? this.start('started again')).listening;
      return await send(this.socket, call);
    } catch (error) {
      return failure(503, `no answer (${messageOf(error)})`);
    }
  }

  async restart(): Promise<void> {
    const news = this.instance && 'started again';
    await this.end();
    // A call may have come meanwhile, and started it.
    await (this.instance ?? this.start(news)).listening;
  }

  /** A function may be killed at any line, so there is nothing to shut down gently. */
  async end(): Promise<void> {
    const child = this.instance?.child;
    this.instance = undefined;
    if (child && isRunning(child) && child.kill('SIGKILL')) await once(child, 'exit');
  }

  private start(news?: string): Instance {
    this.stopping.throwIfAborted();
    rmSync(this.socket, { force: true });
    const inherited = Object.entries(process.env).filter(([name]) => !DEPLOYMENT_VARIABLE.test(name));
    const env = {
      PORTLEASE_LOG_LEVEL: 'warn',
      ...Object.fromEntries(inherited),
      KUBECONFIG: this.kubeconfig,
      // As on Google Cloud. The framework then prints no URL of its own.
      NODE_ENV: 'production',
    };
    const args = [frameworkProgram(), `--target=${this.name}`, `--source=${packaged()}`, `--port=${this.socket}`];
    const child = spawn(process.execPath, args, { env, stdio: ['ignore', 'inherit', 'inherit'] });
    const onEnd = (cause: string): void => {
      if (this.instance?.child !== child) return;
      this.instance = undefined;
      this.say(`ended (${cause}). Its next call starts it again.`);
    };
    child.on('error', (error) => onEnd(error.message));
    child.on('exit', (code, signal) => onEnd(signal ?? `exit code ${code}`));
    if (news) this.say(`${news}, as process ${child.pid}`);
    this.instance = { child, listening: this.waitForSocket(child) };
    return this.instance;
  }

  private async waitForSocket(child: ChildProcess): Promise<void> {
    const isSettled = await poll(START_SECONDS, async () => !isRunning(child) || existsSync(this.socket), 10);
    if (!isRunning(child)) throw new Error(`${this.name} ended as it started: see its output above`);
    if (isSettled) return;
    await this.end();
    throw new Error(`${this.name} did not start in ${START_SECONDS} s`);
  }

  private say(text: string): void {
    if (!this.stopping.aborted) console.log(`${this.name} ${text}`);
  }
}

/** The copy that the functions load too. Any other would not find them, since they register with that one. */
function frameworkProgram(): string {
  try {
    const library = createRequire(packaged('package.json')).resolve('@google-cloud/functions-framework');
    return join(dirname(library), 'main.js');
  } catch {
    throw new InputError('the Functions Framework is not installed: run npm ci in a clone, or use the npm package');
  }
}
