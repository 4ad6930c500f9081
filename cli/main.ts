import type { Command } from 'commander';
import { InvalidArgumentError, Option } from 'commander';
import { parseKeyRange } from '../features/k3k/format.js';
import type { KeyPorts, KeyPortsOptions } from '../features/k3k/index.js';
import { keepHeapSmall } from '../server/memory.js';
import type { ClusterChoice, ConnectOptions } from '../shared/kube/credentials.js';
import type { Portlease } from '../shared/portlease.js';
import { messageOf, printable } from '../shared/util/errors.js';
import type { Format } from './io/output.js';
import { createProgram, examples, portArgument, run } from './program.js';

const program = createProgram();

function output(...formats: Format[]): Option {
  return new Option('-o, --output <format>', 'the output format')
    .choices(['table', 'json', ...formats])
    .default('table');
}

function filename(): Option {
  return new Option('-f, --filename <file...>', 'manifests: files, folders, or - for standard input');
}

/** For a command that makes about twenty small reads at once. A TLS handshake costs more than such a read. */
const FEW_CONNECTIONS = { maxConnections: 6 };

/** An action on the cluster. A result of `false` is a refusal or a finding. */
function onCluster<Options>(
  act: (cluster: Portlease, options: Options, ...args: string[]) => Promise<unknown>,
  connection: Pick<ConnectOptions, 'maxConnections'> = {},
): (this: Command) => Promise<void> {
  return async function () {
    const cluster = (await import('../server/connect.js')).connect({ ...program.opts(), ...connection });
    if ((await act(cluster, this.opts() as Options, ...this.args)) === false) process.exitCode = 1;
  };
}

program
  .command('dev')
  .description('run a real control plane and portlease on this machine')
  .addOption(filename())
  .option('-R, --recursive', 'also read the subfolders of each folder')
  .option('--functions', 'run each function under the Functions Framework, and print each call')
  .addHelpText('after', examples('portlease dev', 'portlease dev -f my-service.yaml', 'portlease dev --functions'))
  .action(async (options) => (await import('./dev/dev.js')).dev(options));

program
  .command('list')
  .description('show each held port')
  .option('-n, --namespace <name>', 'only this namespace')
  .option('-A, --all-namespaces', 'all namespaces (the default)')
  .option('--all', 'add the ports that are remembered, and those that pods and nodes use')
  .addOption(
    new Option('--public', 'only what a router forwards from the Internet, with the time left').conflicts('all'),
  )
  .addOption(output('csv'))
  .addHelpText('after', examples('portlease list', 'portlease list -n games -o csv', 'portlease list --public'))
  .action(
    onCluster(
      async (cluster, options: { public?: boolean; output: Format }) =>
        options.public
          ? (await import('./inspect/public-ports.js')).listPublic(cluster, options)
          : (await import('./inspect/list.js')).list(cluster, options),
      FEW_CONNECTIONS,
    ),
  );

program
  .command('pools')
  .description("show each pool's size, use and addresses")
  .addOption(output())
  .addHelpText('after', examples('portlease pools', 'portlease pools -o json'))
  .action(
    onCluster(
      async (cluster, options: never) => (await import('./inspect/pools.js')).pools(cluster, options),
      FEW_CONNECTIONS,
    ),
  );

program
  .command('explain')
  .description('say why a Service has the ports that it has, or none')
  .argument('<service>', 'NAMESPACE/NAME, or NAME')
  .option('-n, --namespace <name>', 'the namespace of a bare NAME')
  .addOption(output())
  .addHelpText('after', examples('portlease explain games/valheim', 'portlease explain valheim -n games'))
  .action(
    onCluster(
      async (cluster, options: never, name = '') =>
        (await import('./inspect/explain.js')).explain(cluster, name, options),
      FEW_CONNECTIONS,
    ),
  );

program
  .command('plan')
  .description("show what manifests, or the cluster's unadopted Services, would get")
  .addOption(filename())
  .option('-R, --recursive', 'also read the subfolders of each folder')
  .option('--config <file>', 'plan with this config, and list what it would change for running Services')
  .option('-n, --namespace <name>', 'the namespace of manifests that name none')
  .addOption(output())
  .addHelpText(
    'after',
    examples(
      'portlease plan -f service.yaml',
      'helm template ./chart | portlease plan -f -',
      'portlease plan --config config.yaml',
    ),
  )
  .action(
    onCluster(
      async (cluster, options: never) => (await import('./inspect/plan.js')).planCommand(cluster, options),
      FEW_CONNECTIONS,
    ),
  );

program
  .command('doctor')
  .description('check the installation, and give a remedy for each fault')
  .addOption(output())
  .addHelpText('after', examples('portlease doctor'))
  .action(
    onCluster(async (cluster, options: { output: Format }) => {
      const { diagnose, printDiagnoses } = await import('./inspect/doctor.js');
      const diagnoses = await diagnose(cluster);
      printDiagnoses(diagnoses, options.output);
      return diagnoses.every(({ level }) => level === 'ok' || level === 'note');
    }),
  );

program
  .command('repair')
  .description('run one sweep now')
  .option('--dry-run', 'only say what it would repair')
  .addOption(output())
  .addHelpText('after', examples('portlease repair --dry-run', 'portlease repair'))
  .action(onCluster(async (cluster, options: never) => (await import('./inspect/repair.js')).repair(cluster, options)));

program
  .command('probe')
  .description('connect to a Service from here, and name the first hop that fails')
  .argument('[service]', 'NAMESPACE/NAME, NAME, a URL or a host name (default: every Service)')
  .option('-n, --namespace <name>', 'the namespace of a bare NAME, or of all Services to probe')
  .addOption(output())
  .addHelpText(
    'after',
    examples(
      'portlease probe default/shop',
      'portlease probe http://shop.local',
      'portlease probe -n games',
      'portlease probe -o json',
    ),
  )
  .action(
    onCluster(async (cluster, options: never, name?: string) =>
      (await import('./probe/probe.js')).probe(cluster, name, options, program.opts()),
    ),
  );

const repeated = (value: string, earlier: string[] = []): string[] => [...earlier, value];

program
  .command('share')
  .description('open a Service to the Internet, through the tunnel or the home router')
  .argument('<service>', 'NAMESPACE/NAME, or NAME')
  .option('-n, --namespace <name>', 'the namespace of a bare NAME')
  .option('--for <duration>', 'close it after this long, like 90m or 3h (default: it stays open)')
  .option(
    '--ports <ports>',
    'its ports by name or number, with commas (default: as shared now, or else all, after asking)',
  )
  .option('--allow <address>', 'let in only this IPv4 address or network. Repeat it for more, or pass any', repeated)
  .addOption(new Option('--stop', 'close it now').conflicts(['for', 'ports', 'allow']))
  .option('-y, --yes', "don't ask")
  .addOption(output())
  .addHelpText(
    'after',
    examples(
      'portlease share games/valheim --for 3h',
      'portlease share games/minecraft --ports 25565 --allow 198.51.100.7',
      'portlease share games/valheim --stop',
    ),
  )
  .action(
    onCluster(async (cluster, options: never, name = '') =>
      (await import('./share/share.js')).share(cluster, name, options),
    ),
  );

// Commander gives these flags to `tunnel` wherever they stand, so its subcommands read them from there.
const tunnel = program
  .command('tunnel')
  .description("make a VPS the cluster's public address")
  .option(
    '--endpoint <host[:port]>',
    "the VPS's public name or address, and WireGuard's UDP port (default: the destination's host, and 51899)",
  )
  .option(
    '--node <name[=destination]>',
    'a node, and how ssh reaches it. Repeat it for more (default: every node, at its InternalIP)',
    repeated,
  )
  .option('--subnet <cidr>', "the tunnel's network. The VPS has its first address (default: 10.255.254.0/24)")
  .option('--out <dir>', 'with no subcommand: write the installation as files, for hosts that SSH cannot reach')
  .addHelpText(
    'after',
    examples(
      'portlease tunnel up root@vps.example.org --namespace games',
      'portlease tunnel --endpoint vps.example.org --out tunnel/',
    ),
  )
  .action(async (options, command: Command) => {
    if (options.endpoint === undefined || options.out === undefined)
      command.error('error: give up, status or down, or both --endpoint and --out');
    const [{ writeTunnelFiles }, { connect }] = await Promise.all([
      import('./tunnel/write-files.js'),
      import('../server/connect.js'),
    ]);
    await writeTunnelFiles(() => connect(program.opts()), options);
  });

tunnel
  .command('up')
  .description('set up the VPS and the nodes. Run it again to add a node, to mend or to upgrade')
  .argument('<ssh-destination>', 'the VPS, as you would give it to ssh')
  .option('--namespace <name>', 'a namespace that may use it. Repeat it for more', repeated)
  .option('--pool <name>', 'the pool that gets it (default: the first)')
  .option('-y, --yes', "don't ask")
  .option('--dry-run', "print each host's script, and change nothing")
  .addHelpText(
    'after',
    examples(
      'portlease tunnel up root@vps.example.org --namespace games',
      'portlease tunnel up vps --node pi-1=admin@pi-1.lan',
    ),
  )
  .action(
    onCluster(async (cluster, options: object, vps = '') =>
      (await import('./tunnel/up.js')).up(cluster, vps, { ...tunnel.opts(), ...options }),
    ),
  );

tunnel
  .command('status')
  .description("show each end's state and the mappings")
  .addOption(output())
  .addHelpText('after', examples('portlease tunnel status'))
  .action(onCluster(async (cluster, options: never) => (await import('./tunnel/status.js')).status(cluster, options)));

tunnel
  .command('down')
  .description('take the tunnel off the VPS, the nodes and the pool')
  .argument('<ssh-destination>', 'the VPS, as you would give it to ssh')
  .option('-y, --yes', "don't ask")
  .addHelpText('after', examples('portlease tunnel down root@vps.example.org'))
  .action(
    onCluster(async (cluster, options: object, vps = '') =>
      (await import('./tunnel/down.js')).down(cluster, vps, { ...tunnel.opts(), ...options }),
    ),
  );

const key = program.command('key').description("lease ports to things that are not Services, in k3k's format");
const keyCommand = (name: string, description: string): Command =>
  key
    .command(name)
    .description(description)
    .argument('<key>', 'NAMESPACE/NAME')
    .requiredOption('--configmap <name>', "NAME in portlease's namespace, or NAMESPACE/NAME");

async function keyPorts({
  configmap,
  range,
}: { configmap: string } & Pick<KeyPortsOptions, 'range'>): Promise<KeyPorts> {
  return new (await import('../features/k3k/index.js')).KeyPorts({ ...program.opts(), configMap: configmap, range });
}

keyCommand('lease', "print the key's port, leasing one if it has none")
  .option('--range <range>', 'the range of a new ConfigMap: a-b, a+n or a', (text) => {
    try {
      parseKeyRange(text);
      return text;
    } catch (error) {
      throw new InvalidArgumentError(messageOf(error));
    }
  })
  .addHelpText(
    'after',
    examples('portlease key lease team/dev --configmap k3k-system/k3k-kubelet-port-range --range 50000-51000'),
  )
  .action(async (name: string, options) => console.log(`${await (await keyPorts(options)).lease(name)}`));

keyCommand('release', "give the key's port back")
  .argument('<port>', 'the port that it holds', portArgument)
  .addHelpText('after', examples('portlease key release team/dev 50000 --configmap k3k-system/k3k-kubelet-port-range'))
  .action(async (name: string, port: number, options) => (await keyPorts(options)).release(name, port));

program
  .command('node')
  .description('report the ports that programs on this node listen on, and talk to the router')
  .addOption(new Option('--name <node>', "this node's name").env('NODE_NAME').makeOptionMandatory())
  .addHelpText('after', examples('portlease node --name pi-1'))
  .action(async (_options, command: Command) => {
    keepHeapSmall();
    const options = command.optsWithGlobals<ClusterChoice & { name: string }>();
    const [{ connectApi }, { runNode }] = await Promise.all([
      import('../shared/kube/credentials.js'),
      import('../server/node/node.js'),
    ]);
    await runNode(connectApi(options), options.name);
  });

program
  .command('install')
  .description('put portlease in the cluster, or upgrade it')
  .option('--host-names [domain]', 'serve web apps by name in every namespace (default domain: local)')
  .option('--cluster-issuer <name>', "give each host name a certificate from this ClusterIssuer of cert-manager's")
  .option('--page', 'add a page that lists what is on the cluster, for anyone at home')
  .addOption(new Option('--replace', "take the place of k3s's or RKE2's ServiceLB").conflicts('wait'))
  .option('-y, --yes', "don't ask")
  .option('--verbose', 'list each object and each check')
  .option(
    '--image <image>',
    "a Node image, or one built from deploy/Dockerfile (default: the one that you chose before, or the release's own, or Node 24)",
  )
  .option('--no-node', "leave out the DaemonSet that reports each node's listening ports")
  .option('--no-publish', "leave out the access to other namespaces' ConfigMaps, which portlease.dev/publish needs")
  .option('--from-helm', 'take over an installation that Helm made, and end its release')
  .option('--no-wait', "don't wait for the replicas or run doctor")
  .option('--dry-run', 'print the YAML, and on standard error what would come of it')
  .addHelpText(
    'after',
    examples(
      'portlease install --host-names',
      'portlease install --replace',
      'portlease install --dry-run > portlease.yaml',
    ),
  )
  .action(async (options) => {
    const [{ install, printInstallation }, { connect }] = await Promise.all([
      import('./install/install.js'),
      import('../server/connect.js'),
    ]);
    if (options.dryRun) return printInstallation(() => connect(program.opts()), options);
    const { describeCluster } = await import('../shared/kube/credentials.js');
    console.error(printable(`Cluster: ${describeCluster(program.opts())}`));
    if (!(await install(connect(program.opts()), options))) process.exitCode = 1;
  });

program
  .command('uninstall')
  .description('take out all that portlease made')
  .option('-y, --yes', "don't ask")
  .option('--keep-ports', 'leave the ledger and the config, so that a later install gives each Service the same ports')
  .addHelpText('after', examples('portlease uninstall', 'portlease uninstall --keep-ports'))
  .action(
    onCluster(async (cluster, options: never) => (await import('./install/uninstall.js')).uninstall(cluster, options)),
  );

/** For `--help`: what a user is doing, with the common commands first. */
const GROUPS = {
  'Setting up:': ['install', 'doctor', 'uninstall'],
  'Finding a Service, and why it does not answer:': ['list', 'probe', 'explain', 'pools'],
  'Opening a Service to the Internet:': ['share', 'tunnel'],
  'Trying a change, and mending:': ['plan', 'repair', 'dev'],
  "What portlease's own pods run:": ['serve', 'node', 'agent'],
  'Other:': ['key'],
};
const order = Object.values(GROUPS).flat();
(program.commands as Command[]).sort((a, b) => order.indexOf(a.name()) - order.indexOf(b.name()));
for (const [heading, names] of Object.entries(GROUPS))
  for (const command of program.commands) if (names.includes(command.name())) command.helpGroup(heading);
program.commandsGroup('Other:').helpCommand(true);

void run(program);
