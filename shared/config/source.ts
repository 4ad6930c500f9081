import type { ClusterState } from '../allocator/cluster-state.js';
import { assignedTo } from '../annotations/assigned.js';
import { LEDGER_LABEL } from '../annotations/names.js';
import { listLoadBalancers } from '../cluster/list-services.js';
import type { Api } from '../kube/api.js';
import { ignoring } from '../kube/api-error.js';
import { Cached } from '../kube/cached.js';
import { writeConfigMap } from '../kube/config-maps.js';
import type { ConfigMap } from '../kube/objects.js';
import { pathOf } from '../kube/paths.js';
import { ingressOf } from '../kube/service.js';
import type { Config } from '../model/pool.js';
import { messageOf } from '../util/errors.js';
import { changedByDefaults } from './defaults.js';
import { parseDocuments } from './documents.js';
import { defaultConfigText, readSurroundings } from './first-config.js';
import { ConfigError, MAX_CONFIG_LENGTH, parseConfig } from './parse.js';

export const CONFIG_NAME = 'portlease-config';
export const CONFIG_KEY = 'config.yaml';

const NO_CONFIG: Config = { defaultClass: false, takeOver: false, pools: [] };

/** The cluster's config, as a watch reports it or at most two seconds old. The same text always gives the same object. */
export class ConfigSource {
  private readonly text: Cached<string | undefined>;
  private checkedVersion?: string;
  private parsed?: { text: string; config: Config };

  constructor(
    private readonly api: Api,
    private readonly namespace: string,
    isWatched?: () => boolean,
  ) {
    this.text = new Cached(api.clock, 2000, () => this.read(), isWatched);
  }

  /** The first use stores the defaults, unless it is `readOnly`. */
  async get(readOnly = false): Promise<Config> {
    let text = await this.text.get();
    if (text === undefined && !readOnly) {
      const metadata = { name: CONFIG_NAME, namespace: this.namespace };
      await writeConfigMap(this.api, { metadata, data: { [CONFIG_KEY]: await this.firstText() } }).catch(ignoring(409));
      this.forget();
      text = await this.text.get();
    }
    text ??= defaultConfigText();
    try {
      if (this.parsed?.text !== text) this.parsed = { text, config: parseConfig(text, CONFIG_NAME) };
    } catch (error) {
      throw new ConfigError(messageOf(error));
    }
    return this.parsed.config;
  }

  /** For the reconciler, which must still close ports while the config is broken. */
  async getOrNone(readOnly = false): Promise<Pick<ClusterState, 'config' | 'configError'>> {
    try {
      return { config: await this.get(readOnly) };
    } catch (error) {
      if (error instanceof ConfigError) return { config: NO_CONFIG, configError: error };
      throw error;
    }
  }

  /** The config that this text would be if it were stored. It throws what `get` then would. */
  async check(text: string, source: string = CONFIG_NAME): Promise<Config> {
    const config = parseConfig(text, source);
    if (isBlank(text)) await this.checkDefaults('empty');
    return config;
  }

  forget(): void {
    this.text.forget();
  }

  /** Running Services were checked against the plain defaults, so only a cluster with none gets a config that suits it. */
  private async firstText(): Promise<string> {
    const services = await listLoadBalancers(this.api);
    if (services.some((service) => assignedTo(service).length > 0 && ingressOf(service).length > 0))
      return defaultConfigText();
    return defaultConfigText(await readSurroundings(this.api, services));
  }

  private async read(): Promise<string | undefined> {
    const fetch = (): Promise<ConfigMap | undefined> => this.api.get(pathOf('ConfigMap', this.namespace, CONFIG_NAME));
    let configMap = await fetch();
    if (!configMap) {
      const query = { labelSelector: LEDGER_LABEL };
      const blocks = await this.api.listMetadata(pathOf('ConfigMap', this.namespace), { query });
      if (blocks.length === 0) return this.checkDefaults('missing');
      // Another replica may have created both since the first read.
      configMap = await fetch();
    }
    // The defaults might open a port that the lost config reserved.
    if (!configMap) {
      throw new ConfigError(
        `${CONFIG_NAME} is missing from ${this.namespace}, which has a ledger: restore the ConfigMap`,
      );
    }
    const text = textIn(configMap);
    const version = configMap.metadata.resourceVersion;
    if (version !== this.checkedVersion && isBlank(text)) await this.checkDefaults('empty');
    this.checkedVersion = version;
    return text;
  }

  /** A config that is lost by accident must not reopen Services under the defaults. */
  private async checkDefaults(how: 'missing' | 'empty'): Promise<undefined> {
    const changed = await changedByDefaults(this.api, parseConfig(defaultConfigText()));
    if (!changed) return undefined;
    throw new ConfigError(
      `${CONFIG_NAME} is ${how}, and the defaults would change how ${changed} is served: restore it, or write {} for the defaults`,
    );
  }
}

export function textIn(configMap: ConfigMap): string {
  const text = configMap.data?.[CONFIG_KEY];
  if (text === undefined) throw new ConfigError(`${CONFIG_NAME} has no key ${CONFIG_KEY}: put the config there`);
  return text;
}

/** Whether it has nothing but comments and empty documents. A syntax error is left for `parseConfig` to report. */
function isBlank(text: string): boolean {
  try {
    return text.length <= MAX_CONFIG_LENGTH && parseDocuments(text, CONFIG_NAME).length === 0;
  } catch {
    return false;
  }
}
