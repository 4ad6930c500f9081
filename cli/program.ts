import { basename } from 'node:path';
import { Command, CommanderError, InvalidArgumentError, Option } from 'commander';
import type { AgentOptions } from '../server/agent/agent.js';
import { keepHeapSmall } from '../server/memory.js';
import type { Beside, ServeOptions } from '../server/serve.js';
import { portNumberIn } from '../shared/model/ports.js';
import { escapeInvisible, messageOf } from '../shared/util/errors.js';

const NAME = basename(process.argv[1] ?? '').startsWith('kubectl-') ? 'kubectl portlease' : 'portlease';

export function examples(...lines: string[]): string {
  return `\nExamples:\n${lines.map((line) => `  ${line.replace('portlease ', `${NAME} `)}`).join('\n')}`;
}

export function portArgument(text: string): number {
  const port = text === '0' ? 0 : portNumberIn(text);
  if (port === undefined) throw new InvalidArgumentError('It must be a port number, up to 65535.');
  return port;
}

function seconds(flag: string, description: string, fallback: number, least: number): Option {
  return new Option(`${flag} <n>`, description).default(fallback).argParser((text) => {
    if (!/^\d{1,5}$/.test(text) || Number(text) < least)
      throw new InvalidArgumentError(`It must be a whole number from ${least} to 99999.`);
    return Number(text);
  });
}

/** The program with the commands that run in a cluster. Each command loads its own code, so that it starts quickly. */
export function createProgram(): Command {
  const program = new Command(NAME)
    .description('Many LoadBalancer Services on one IP address.')
    .version(process.env.PORTLEASE_VERSION ?? 'unbuilt')
    .option('--kubeconfig <file>', 'the kubeconfig to use')
    .option('--context <name>', 'the kubeconfig context to use')
    .configureHelp({ showGlobalOptions: true })
    .showHelpAfterError('(add --help for usage)')
    .exitOverride();
  const sweepSeconds = (): Option => seconds('--sweep-seconds', 'time between sweeps', 60, 1);

  program
    .command('serve')
    .description('host the functions, and watch the cluster')
    .addOption(new Option('--port <n>', 'the port to listen on').env('PORT').default(8443).argParser(portArgument))
    .option('--host <address>', 'the address to listen on (default: all)')
    .addOption(
      new Option('--metrics-port <n>', 'also serve /metrics on this port, over plain HTTP')
        .env('PORTLEASE_METRICS_PORT')
        .argParser(portArgument),
    )
    .addOption(
      new Option('--page-port <n>', 'also serve the page of what is here on this port, over plain HTTP')
        .argParser(portArgument)
        .conflicts('watch'),
    )
    .option('--tls-cert <file>', 'serve HTTPS with this certificate, reloaded when it changes')
    .option('--tls-key <file>', 'its key')
    .addOption(
      new Option(
        '--self-signed',
        "serve HTTPS with a certificate of its own, and keep the webhook's caBundle",
      ).conflicts(['tlsCert', 'tlsKey']),
    )
    .option('--secret-path', "require a secret at the end of each webhook's path: make one, and keep the paths")
    .option('--no-watch', 'only answer calls: no election, watch or timed sweep')
    .addOption(sweepSeconds())
    .addOption(seconds('--leader-seconds', 'how long a silent leader keeps its place', 15, 2))
    .addOption(seconds('--drain-seconds', 'how long to keep answering after SIGTERM', 0, 0))
    .addHelpText(
      'after',
      examples('portlease serve --self-signed', 'portlease serve --tls-cert tls.crt --tls-key tls.key --no-watch'),
    )
    .action(async (_options, command: Command) => {
      const options = command.optsWithGlobals<ServeOptions>();
      if (Boolean(options.tlsCert) !== Boolean(options.tlsKey))
        command.error('error: --tls-cert and --tls-key go together');
      keepHeapSmall();
      const { pagePort: port, host } = options;
      const servePage: Beside | undefined =
        port === undefined
          ? undefined
          : async (cluster, watches, signal) =>
              (await import('../server/page/page.js')).servePage(cluster, watches, { port, host }, signal);
      await (await import('../server/serve.js')).serve(options, servePage);
    });

  program
    .command('agent')
    .description("run a pool's proxy or rootlesskit data plane on this host")
    .option('--pool <name>', 'the pool (default: the only one that needs an agent)')
    .option('--socket <file>', "RootlessKit's API socket (default: $ROOTLESSKIT_STATE_DIR/api.sock)")
    .option('--port <n>', 'serve health and metrics on this port of 127.0.0.1', portArgument)
    .addOption(sweepSeconds())
    .addHelpText(
      'after',
      examples('portlease agent', 'portlease agent --pool rootless --socket /run/user/1000/rootlesskit/api.sock'),
    )
    .action(async (_options, command: Command) =>
      (await import('../server/agent/agent.js')).agent(command.optsWithGlobals<AgentOptions>()),
    );

  program
    .command('take-down', { hidden: true })
    .description('close every port and stop portlease, before helm uninstall deletes its objects')
    .action(async () => {
      const [{ takeDown }, { connect }] = await Promise.all([
        import('./install/take-down.js'),
        import('../server/connect.js'),
      ]);
      await takeDown(connect(program.opts()), true);
    });
  return program;
}

/** Exits with 0 for success, 1 for a refusal or a finding, and 2 for wrong usage. */
export async function run(program: Command): Promise<void> {
  // A closed pipe means that the reader has seen enough.
  process.stdout.on('error', () => process.exit());
  try {
    await program.parseAsync();
  } catch (error) {
    if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : 2;
    else {
      console.error(`portlease: ${escapeInvisible(messageOf(error))}`);
      process.exitCode = 1;
    }
  }
  // Open sockets must not keep it running, but what it printed must get out.
  process.stdout.write('', () => process.stderr.write('', () => process.exit()));
}
