import { parse, stringify } from 'yaml';
import { defaultConfigText } from '../../shared/config/first-config.js';
import { ConfigError, parseConfig } from '../../shared/config/parse.js';
import { CONFIG_KEY, CONFIG_NAME } from '../../shared/config/source.js';
import { parseDomain } from '../../shared/config/values.js';
import { namespaceFromEnv, pathOf } from '../../shared/kube/paths.js';
import { checkVersion } from '../../shared/kube/version.js';
import { describeProblem } from '../../shared/messages/problems.js';
import { LOCAL_DOMAIN } from '../../shared/model/host-name.js';
import type { Portlease } from '../../shared/portlease.js';
import { InputError, messageOf, printable } from '../../shared/util/errors.js';
import { storeConfig, withSettings } from '../installation/config-edit.js';
import { checkCanLeaveHelm, helmReleaseOf } from '../installation/from-helm.js';
import type { Installation } from '../installation/objects.js';
import { chosenImageOf, objectsOf } from '../installation/objects.js';
import { confirmed, waitFor } from '../io/terminal.js';
import { applyInstallation, awaitRollout } from './apply.js';
import { reasonsForFirstConfig } from './first-config.js';
import { forecast, forecastTable } from './forecast.js';
import { hostNameSettings, offerHostNames } from './host-names.js';
import { turningOff } from './other-load-balancer.js';
import { removeFinalizers, takeOver } from './replace.js';
import { lossesUnder, TAKEN_OVER, TAKING_OVER, toAdopt, withPoolsForTakeOver } from './replace-plan.js';
import { summarize } from './summary.js';
import type { Survey } from './survey.js';
import { survey } from './survey.js';

export interface InstallOptions {
  image?: string;
  wait: boolean;
  node: boolean;
  publish: boolean;
  fromHelm?: boolean;
  /** A domain, or `true` for the usual one. */
  hostNames?: string | true;
  replace?: boolean;
  yes?: boolean;
  verbose?: boolean;
}

/** What `install` is going to do. */
interface Intent {
  found: Survey;
  /** Its `config` has the flags' settings, but not yet those that adopt another load balancer's Services. */
  installation: Installation;
  /** The config that is there, if one is. */
  stored?: string;
  /** The Helm release that made the installation that is there. */
  release?: string;
}

async function intentOf(cluster: Portlease, options: InstallOptions, mayAsk: boolean): Promise<Intent> {
  const { api, namespace } = cluster;
  const [configMap, deployed, usual, securityApi, found] = await Promise.all([
    api.get(pathOf('ConfigMap', namespace, CONFIG_NAME)),
    api.get(pathOf('Deployment', namespace, 'portlease')),
    api.get(pathOf('Namespace', undefined, 'default')),
    api.get('/apis/security.openshift.io/v1'),
    survey(api),
  ]);
  // This throws where Services or a ledger have lost their config, which the defaults must not quietly replace.
  if (!configMap) await cluster.config.get(true);
  const stored = configMap && (configMap.data?.[CONFIG_KEY] ?? '');
  const release = deployed && helmReleaseOf(deployed);
  if (release && options.fromHelm) await checkCanLeaveHelm(api, deployed);
  if (stored === undefined && !options.replace)
    for (const reason of reasonsForFirstConfig(found.surroundings)) console.error(printable(reason));

  let config = stored ?? defaultConfigText(found.surroundings);
  if (options.replace) config = withPoolsForTakeOver(config, found);
  const isOffered = mayAsk && stored === undefined && found.hasController;
  const hostNames = options.hostNames ?? (isOffered && (await offerHostNames()));
  if (hostNames) {
    const domain = hostNames === true ? undefined : parseDomain(hostNames);
    config = withSettings(config, hostNameSettings(parseConfig(config, CONFIG_NAME), found, domain));
  }
  const installation = {
    namespace,
    node: options.node,
    publish: options.publish,
    image: options.image ?? chosenImageOf(deployed),
    // A second replica on the same node would fail with the first, and a rolling update starts one anyway.
    replicas: found.nodes.length === 1 ? 1 : undefined,
    config,
    assignsUserIds:
      securityApi !== undefined || usual?.metadata.annotations?.['openshift.io/sa.scc.uid-range'] !== undefined,
  };
  return { found, installation, stored, release };
}

/** What `--replace` would do, and the steps for the user. It throws if a Service that answers would lose by it. */
async function previewReplacement(
  cluster: Portlease,
  { found, installation }: Intent,
): Promise<{ table: string; steps: string[] }> {
  const config = parseConfig(withSettings(installation.config, TAKING_OVER), CONFIG_NAME);
  const forecasts = await forecast(cluster, config, found.services);
  const losses = await lossesUnder(cluster, config, forecasts);
  if (losses.length > 0) {
    console.error(losses.map((loss) => `- ${printable(loss)}`).join('\n'));
    throw new InputError(
      'nothing was changed, since a Service that answers would lose a port or an address: mend that, and run this again',
    );
  }
  return { table: forecastTable(forecasts), steps: (found.surroundings.rivals ?? []).map(turningOff) };
}

/** Prints the YAML, and on standard error what would come of it. It works with no cluster too, and holds no secret. */
export async function printInstallation(connect: () => Portlease, options: InstallOptions): Promise<void> {
  let installation: Installation;
  let reached: { cluster: Portlease; intent: Intent } | undefined;
  try {
    const cluster = connect();
    await cluster.api.get('/version');
    reached = { cluster, intent: await intentOf(cluster, options, false) };
    installation = reached.intent.installation;
  } catch (error) {
    if (error instanceof ConfigError || options.replace) throw error;
    console.error(
      `Could not look for a config or another load balancer, so this has the default config: ${messageOf(error)}`,
    );
    const { image, node, publish, hostNames } = options;
    const domain = typeof hostNames === 'string' ? parseDomain(hostNames) : LOCAL_DOMAIN;
    const config = withSettings(
      defaultConfigText(),
      hostNames ? [[['pools', 0, 'hostNames'], { domain, namespaces: ['*'] }]] : [],
    );
    installation = { namespace: namespaceFromEnv(), image, node, publish, config, assignsUserIds: false };
  }
  if (reached && options.replace) {
    const { table, steps } = await previewReplacement(reached.cluster, reached.intent);
    console.error([table, ...steps, 'Then portlease install --replace adopts its Services.'].join('\n\n'));
  } else if (reached && !(await reached.cluster.config.getOrNone(true)).configError) {
    const forecasts = await forecast(reached.cluster, parseConfig(installation.config), reached.intent.found.services);
    if (forecasts.some(({ isOurs }) => isOurs)) console.error(forecastTable(forecasts.filter(({ isOurs }) => isOurs)));
  }
  const texts = objectsOf(installation).map((object) =>
    stringify(object, { lineWidth: 0, aliasDuplicateObjects: false }),
  );
  console.log(texts.join('---\n').trimEnd());
}

/** Returns whether portlease works afterwards. */
export async function install(cluster: Portlease, options: InstallOptions): Promise<boolean> {
  const { api, namespace } = cluster;
  const tooOld = await checkVersion(api);
  if (tooOld) throw new InputError(describeProblem(tooOld));
  const isTerminating = async (): Promise<string | undefined> =>
    (await api.get(pathOf('Namespace', undefined, namespace)))?.metadata.deletionTimestamp &&
    `the namespace ${namespace} to be deleted`;
  if (await waitFor(60, isTerminating))
    throw new InputError(`the namespace ${namespace} is still being deleted: run this again once it is gone`);

  const intent = await intentOf(cluster, options, process.stdin.isTTY && !options.yes);
  const { found, installation, stored, release } = intent;
  if (release && !options.fromHelm) return underHelm(cluster, intent, options);
  if (options.replace) {
    console.log(`${(await previewReplacement(cluster, intent)).table}\n`);
    for (const other of found.surroundings.rivals ?? [])
      if (other.product === 'unknown') console.log(printable(turningOff(other)));
    if (!options.yes && !(await confirmed('Go ahead?'))) {
      console.error('Nothing was changed. Answer yes, or pass --yes.');
      return false;
    }
  }

  await applyInstallation(api, installation, { release, verbose: options.verbose });
  if (options.wait) await awaitRollout(cluster);
  // Only now, since the replicas of an earlier release may not know a new setting.
  if (stored !== undefined && stored !== installation.config) await storeConfig(cluster, stored, installation.config);
  if (options.replace) await takeOver(cluster, installation.config);
  const works = !options.wait || (await summarize(cluster, found.services, options));
  if (found.hasController && !(await cluster.config.getOrNone(true)).config.pools.some(({ hostNames }) => hostNames))
    console.log('\nTo serve web apps at http://SERVICE.local, run portlease install --host-names');
  return works;
}

/** Helm would undo any change, so this prints the values to set. */
async function underHelm(cluster: Portlease, intent: Intent, { hostNames, replace }: InstallOptions): Promise<boolean> {
  const { found, installation, release } = intent;
  if (!hostNames && !replace)
    throw new InputError(
      'Helm installed this portlease: upgrade it with helm upgrade, or take it over with --from-helm',
    );
  const isDone =
    replace && !found.surroundings.rivals?.length && toAdopt(found.services, await cluster.ledger.read()).length === 0;
  const { table, steps } = replace && !isDone ? await previewReplacement(cluster, intent) : { table: '', steps: [] };
  if (isDone) await removeFinalizers(cluster.api);
  const switches = isDone ? TAKEN_OVER : replace ? TAKING_OVER : [];
  const values = stringify({ config: parse(withSettings(installation.config, switches)) });
  const intro = `Helm installed this portlease. ${steps.length > 0 ? 'Then set' : 'Set'} these values of the release ${release}, and run helm upgrade:`;
  console.error([table, ...steps, intro].filter(Boolean).join('\n\n'));
  console.log(values.trimEnd());
  if (replace && !isDone)
    console.error('Once the Services are adopted, run this again, to remove the finalizers that are left on them.');
  return true;
}
