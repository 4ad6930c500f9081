import { stringify } from 'yaml';
import { PAGE_SERVICE } from '../../features/page/index.js';
import { defaultConfigText, unseenConfigText } from '../../shared/config/first-config.js';
import { ConfigError } from '../../shared/config/parse.js';
import { namespaceFromEnv, pathOf } from '../../shared/kube/paths.js';
import { checkVersion } from '../../shared/kube/version.js';
import { describeProblem } from '../../shared/messages/problems.js';
import type { Portlease } from '../../shared/portlease.js';
import { InputError, messageOf, printable } from '../../shared/util/errors.js';
import { withPoolWrittenOut } from '../installation/config-defaults.js';
import { readConfigText, storeConfig } from '../installation/config-edit.js';
import type { Owner } from '../installation/config-owner.js';
import { findConfigOwner, ownerOf, printConfigFor } from '../installation/config-owner.js';
import { checkCanLeaveHelm, helmReleaseOf } from '../installation/from-helm.js';
import { chooseImage } from '../installation/image.js';
import type { Installation } from '../installation/objects.js';
import { objectsOf } from '../installation/objects.js';
import { confirmed, waitFor } from '../io/terminal.js';
import { answersUnder, forecastTable } from './answers-afterwards.js';
import { applyInstallation, awaitRollout } from './apply.js';
import { approveFirstConfig, reasonsForFirstConfig } from './first-config.js';
import type { NameOptions } from './host-names.js';
import { hasHostNames, offerHostNames, withConsentToNames, withHostNames } from './host-names.js';
import { awaitNodeAddresses, printTakeOver, takeOver } from './replace.js';
import type { Replacement } from './replace-plan.js';
import { planReplacement } from './replace-plan.js';
import { turningOffServiceLb } from './service-lb-steps.js';
import { summarize } from './summary.js';
import type { Survey } from './survey.js';
import { survey } from './survey.js';

export interface InstallOptions extends NameOptions {
  image?: string;
  wait: boolean;
  node: boolean;
  publish: boolean;
  page?: boolean;
  fromHelm?: boolean;
  replace?: boolean;
  yes?: boolean;
  verbose?: boolean;
  dryRun?: boolean;
}

/** What `install` is going to do. */
interface Intent {
  found: Survey;
  /** Its `config` has the settings of `--host-names`, but not those of `--replace`. */
  installation: Installation;
  /** The config that is there, if one is. */
  stored?: string;
  /** The Helm release that `--from-helm` ends. */
  release?: string;
  /** The tool that applies the installation that is there. */
  installer?: Owner;
  configOwner?: Owner;
}

async function intentOf(cluster: Portlease, options: InstallOptions, mayAsk: boolean): Promise<Intent> {
  const { api, namespace } = cluster;
  const [stored, deployed, pageService, usual, securityApi, found] = await Promise.all([
    readConfigText(cluster),
    api.get(pathOf('Deployment', namespace, 'portlease')),
    api.get(pathOf('Service', namespace, PAGE_SERVICE)),
    api.get(pathOf('Namespace', undefined, 'default')),
    api.get('/apis/security.openshift.io/v1'),
    survey(api),
  ]);
  const imageChoice = await chooseImage(api, deployed, options);
  const release = deployed && helmReleaseOf(deployed);
  if (release && options.fromHelm) await checkCanLeaveHelm(api, deployed);
  const config = await configFor(cluster, stored, found, options, mayAsk);
  const installation = {
    namespace,
    node: options.node,
    publish: options.publish,
    // An upgrade keeps the page for as long as its Service is there.
    page: options.page || pageService !== undefined,
    ...imageChoice,
    // A second replica on the same node would fail with the first, and a rolling update starts one anyway.
    replicas: found.nodes.length === 1 ? 1 : undefined,
    config,
    assignsUserIds:
      securityApi !== undefined || usual?.metadata.annotations?.['openshift.io/sa.scc.uid-range'] !== undefined,
  };
  if (release && options.fromHelm) return { found, installation, stored, release };
  return { found, installation, stored, installer: ownerOf(deployed), configOwner: await findConfigOwner(cluster) };
}

/** The stored config or a first one, with the settings of `--host-names`. */
async function configFor(
  cluster: Portlease,
  stored: string | undefined,
  found: Survey,
  options: InstallOptions,
  mayAsk: boolean,
): Promise<string> {
  if (stored !== undefined && !editsConfig(options)) return stored;
  const before =
    stored === undefined ? await firstConfig(cluster, found, options) : await withPoolWrittenOut(cluster, stored);
  const mayOffer = stored === undefined && mayAsk && found.hasController;
  const hostNames = options.hostNames ?? (mayOffer && (await offerHostNames()));
  const config = withHostNames(before, { ...options, hostNames }, found);
  return hostNames && !hasHostNames(before) ? withConsentToNames(cluster, config, mayAsk) : config;
}

async function firstConfig(cluster: Portlease, { surroundings }: Survey, options: InstallOptions): Promise<string> {
  if (!options.replace) for (const reason of reasonsForFirstConfig(surroundings)) console.error(printable(reason));
  const config = defaultConfigText(surroundings);
  await approveFirstConfig(cluster, config, options);
  return config;
}

function editsConfig({ hostNames, clusterIssuer, replace }: InstallOptions): boolean {
  return Boolean(hostNames || replace) || clusterIssuer !== undefined;
}

function replacementFor(cluster: Portlease, { found, installation, stored }: Intent): Promise<Replacement> {
  return planReplacement(cluster, installation.config, found, stored !== undefined);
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
    installation = unseenInstallation(options);
  }
  if (reached) installation = await previewed(reached.cluster, reached.intent, options);
  const texts = objectsOf(installation).map((object) =>
    stringify(object, { lineWidth: 0, aliasDuplicateObjects: false }),
  );
  console.log(texts.join('---\n').trimEnd());
}

function unseenInstallation(options: InstallOptions): Installation {
  const { image, node, publish, page } = options;
  const config = withHostNames(unseenConfigText(), options);
  return { namespace: namespaceFromEnv(), image, node, publish, page, config, assignsUserIds: false };
}

/** Says what would come of the installation, and returns it with the pools of `--replace`. */
async function previewed(cluster: Portlease, intent: Intent, options: InstallOptions): Promise<Installation> {
  const { installation, found } = intent;
  if (options.replace) {
    const { config, preview, serviceLb } = await replacementFor(cluster, intent);
    console.error(preview);
    if (serviceLb)
      console.error(`\nportlease install --replace will say when to do this.\n${turningOffServiceLb(serviceLb)}`);
    return { ...installation, config };
  }
  if ((await cluster.config.getOrNone(true)).configError) return installation;
  const forecasts = await answersUnder(cluster, await cluster.config.check(installation.config), found.services);
  const ours = forecasts.filter(({ isOurs }) => isOurs);
  if (ours.length > 0) console.error(forecastTable(ours));
  return installation;
}

/** Returns whether portlease works afterwards. */
export async function install(cluster: Portlease, options: InstallOptions): Promise<boolean> {
  await checkCanInstall(cluster);
  const intent = await intentOf(cluster, options, process.stdin.isTTY && !options.yes);
  if (intent.installer && options.page) throw new InputError(pageAdvice(intent.installer));
  if (intent.installer && !editsConfig(options)) throw new InputError(upgradeAdvice(intent.installer));
  if (intent.configOwner && editsConfig(options)) {
    await printEdits(cluster, intent, intent.configOwner, options);
    return true;
  }

  if (!options.replace) {
    await deploy(cluster, intent, options);
    await storeEdit(cluster, intent, intent.installation.config);
  } else if (!(await replace(cluster, intent, options))) return false;
  return conclude(cluster, intent.found, options);
}

async function checkCanInstall({ api, namespace }: Portlease): Promise<void> {
  const tooOld = await checkVersion(api);
  if (tooOld) throw new InputError(describeProblem(tooOld));
  const isTerminating = async (): Promise<string | undefined> =>
    (await api.get(pathOf('Namespace', undefined, namespace)))?.metadata.deletionTimestamp &&
    `the namespace ${namespace} to be deleted`;
  if (await waitFor(60, isTerminating))
    throw new InputError(`the namespace ${namespace} is still being deleted: run this again once it is gone`);
}

async function deploy(cluster: Portlease, intent: Intent, { verbose, wait }: InstallOptions): Promise<void> {
  if (intent.installer) return;
  const afterApplying = wait ? () => awaitRollout(cluster) : undefined;
  await applyInstallation(cluster.api, intent.installation, { release: intent.release, verbose, afterApplying });
}

/** It comes after `deploy`, since the replicas of an earlier release may not know a new setting. */
async function storeEdit(cluster: Portlease, { stored, installation }: Intent, edited: string): Promise<void> {
  const before = stored ?? installation.config;
  if (edited !== before) await storeConfig(cluster, before, edited);
}

async function conclude(cluster: Portlease, found: Survey, options: InstallOptions): Promise<boolean> {
  const works = !options.wait || (await summarize(cluster, found.services, options));
  if (found.hasController && !(await cluster.config.getOrNone(true)).config.pools.some(({ hostNames }) => hostNames))
    console.log('\nTo serve web apps at http://SERVICE.local, run portlease install --host-names');
  return works;
}

function upgradeAdvice({ tool, source }: Owner): string {
  if (tool === 'Helm')
    return 'Helm installed this portlease: upgrade it with helm upgrade, or take it over with --from-helm';
  return printable(
    `${tool} installed this portlease, and would undo an upgrade: commit the new chart, or the output of portlease install --dry-run, to the source of ${source}`,
  );
}

function pageAdvice({ tool, source, isChart }: Owner): string {
  const how = isChart
    ? 'set the value page.enabled of'
    : 'commit the output of portlease install --page --dry-run to the source of';
  return printable(`${tool} installed this portlease: for the page, ${how} ${source}`);
}

async function printEdits(cluster: Portlease, intent: Intent, owner: Owner, options: InstallOptions): Promise<void> {
  if (!options.replace) return printConfigFor(owner, cluster.namespace, intent.installation.config);
  return printTakeOver(cluster, await completed(cluster, intent, await replacementFor(cluster, intent)), owner);
}

async function agrees({ preview }: Replacement, { yes }: InstallOptions, ifNot: string): Promise<boolean> {
  console.log(`${preview}\n`);
  if (yes || (await confirmed('Go ahead?'))) return true;
  console.error(`${ifNot} Answer yes, or pass --yes.`);
  return false;
}

/** The plan once every node has reported its addresses, as none has before the first install. */
async function completed(cluster: Portlease, intent: Intent, proposed: Replacement): Promise<Replacement> {
  if (!proposed.reach?.unreported.length) return proposed;
  await awaitNodeAddresses(cluster);
  cluster.state.invalidate();
  return replacementFor(cluster, intent);
}

/** Returns whether the user went through with it. */
async function replace(cluster: Portlease, intent: Intent, options: InstallOptions): Promise<boolean> {
  const proposed = await replacementFor(cluster, intent);
  // With no DaemonSet to come, a report that is missing now will stay so.
  if (proposed.reach && !options.node) await awaitNodeAddresses(cluster);
  if (!(await agrees(proposed, options, 'Nothing was changed.'))) return false;
  await deploy(cluster, intent, options);

  const replacement = await completed(cluster, intent, proposed);
  const hasChanged = replacement.config !== proposed.config;
  if (hasChanged && !(await agrees(replacement, options, 'portlease is installed, and ServiceLB stays.'))) return false;
  await storeEdit(cluster, intent, replacement.config);
  await takeOver(cluster, replacement);
  return true;
}
