import { parseDomain, parseIssuerName } from '../../features/host-names/config.js';
import { LOCAL_DOMAIN } from '../../features/host-names/host-name.js';
import { parseConfig } from '../../shared/config/parse.js';
import { CONFIG_NAME } from '../../shared/config/source.js';
import type { Config } from '../../shared/model/pool.js';
import type { Parts } from '../../shared/portlease.js';
import { InputError, printable } from '../../shared/util/errors.js';
import { findPublicSign } from '../inspect/public-sign.js';
import type { Setting } from '../installation/config-edit.js';
import { withSettings } from '../installation/config-edit.js';
import { confirmed } from '../io/terminal.js';
import type { Survey } from './survey.js';
import { poolShownBy } from './survey.js';
import { keepingWebPorts } from './web-ports.js';

export interface NameOptions {
  /** A domain, or `true` for the usual one. */
  hostNames?: string | boolean;
  clusterIssuer?: string;
}

/** The config with the settings of `--host-names` and `--cluster-issuer`. With no `found`, the cluster is not known. */
export function withHostNames(text: string, { hostNames, clusterIssuer }: NameOptions, found?: Survey): string {
  const domain = typeof hostNames === 'string' ? parseDomain(hostNames) : undefined;
  const named = hostNames ? withSettings(text, hostNameSettings(parseConfig(text, CONFIG_NAME), found, domain)) : text;
  if (clusterIssuer === undefined) return named;
  const index = namedPool(parseConfig(named, CONFIG_NAME));
  if (index < 0) throw new InputError('--cluster-issuer gives certificates to host names: add --host-names DOMAIN');
  const edited = withSettings(named, [
    [['pools', index, 'hostNames', 'clusterIssuer'], parseIssuerName(clusterIssuer)],
  ]);
  // It throws under a Gateway, before anything is installed.
  parseConfig(edited, CONFIG_NAME);
  return edited;
}

function namedPool({ pools }: Config): number {
  return pools.findIndex(({ hostNames }) => hostNames);
}

/** Turns on host names for every namespace, in the pool that has them already or else in the ingress controller's. */
export function hostNameSettings(config: Config, found: Survey | undefined, domain?: string): Setting[] {
  const named = namedPool(config);
  const [ofController = 0] = found
    ? [...found.webServices, ...found.controllers].flatMap((service) => poolShownBy(service, config, found) ?? [])
    : [];
  const index = named < 0 ? ofController : named;
  const path = ['pools', index, 'hostNames'];
  const settings = found ? keepingWebPorts(config, index, found) : [];
  if (named < 0) {
    settings.push([path, { domain: domain ?? LOCAL_DOMAIN, namespaces: ['*'] }]);
    if (found?.gateway) settings.push([[...path, 'gateway'], found.gateway]);
    return settings;
  }
  settings.push([[...path, 'namespaces'], ['*']]);
  if (domain) settings.push([[...path, 'domain'], domain]);
  return settings;
}

/**
 * For a config in which names have just been turned on. Where the Internet seems to reach the controller, only the user's
 * yes at a terminal leaves them automatic. `--yes` is no such answer, since whoever wrote it has not seen the question.
 */
export async function withConsentToNames(
  cluster: Parts<'config' | 'state'>,
  text: string,
  mayAsk: boolean,
): Promise<string> {
  const assumed = await cluster.config.check(text);
  const index = namedPool(assumed);
  const { routing } = await cluster.state.get({ readOnly: true, assumed });
  if (!routing) return text;
  const controller = routing.controllers.get(assumed.pools[index]?.name ?? '');
  // Until the controller can be told, as while its Service is pending, any route may be its.
  const sign = await findPublicSign(controller && !('code' in controller) ? controller : undefined, routing);
  if (!sign) return text;

  console.error(
    printable(
      `${sign}. If you forward port 80 or 443 to the ingress controller, the Internet reaches every app that has a name.`,
    ),
  );
  if (mayAsk && (await confirmed('Give names to apps that do not ask for one?', process.stderr))) return text;
  console.error(
    'So the config has hostNames.automatic: false, and only a Service with portlease.dev/host gets a name.',
  );
  return withSettings(text, [[['pools', index, 'hostNames', 'automatic'], false]]);
}

export function hasHostNames(text: string): boolean {
  return namedPool(parseConfig(text, CONFIG_NAME)) >= 0;
}

export function offerHostNames(): Promise<boolean> {
  console.log(`This cluster has an ingress controller or a Gateway, so a web app whose port 80 or 443 is taken could answer at http://SERVICE.local.
Anyone who can reach that controller could then open each such app, in every namespace. Apps that have a route of their
own, or source ranges, get no name.`);
  return confirmed('Turn on host names?');
}
