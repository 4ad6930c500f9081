import type { Api } from '../kube/api.js';
import { writeConfigMap } from '../kube/config-maps.js';
import type { ConfigMap } from '../kube/objects.js';
import { pathOf } from '../kube/paths.js';
import type { ServiceKey } from '../kube/service.js';
import { isServiceKey } from '../kube/service.js';
import type { NameEntry } from '../model/names.js';
import { Names } from '../model/names.js';
import { validate } from '../schemas/validate.js';
import { USED_PORTS_LABEL } from './used-ports.js';

export const NAMES_RECORD = 'portlease-names';
const KEY = 'names.v1.json';

/** A damaged record counts as an empty one. Each name then goes back to the Service that publishes it. */
export function parseNames(configMap: ConfigMap | undefined): Names {
  try {
    const entries = validate('names', JSON.parse(configMap?.data?.[KEY] ?? ''), 'a record of names');
    return new Names(entries.filter(({ holder }) => isServiceKey(holder)));
  } catch {
    return new Names();
  }
}

/** Writes the record of names. Each method throws a conflict if another writer comes between. */
export class NameStore {
  constructor(
    private readonly api: Api,
    private readonly namespace: string,
  ) {}

  /**
   * Gives the holder those of these names that are free, and returns whether it now has them all. `publishers` tells
   * who has a name in a live object. Such a name is recorded for that Service, since the record may have been lost.
   */
  async claim(
    holder: ServiceKey,
    { names: wanted, hostName }: { names: string[]; hostName?: string },
    publishers: () => Promise<Map<string, ServiceKey>>,
  ): Promise<boolean> {
    const stored = await this.read();
    const names = parseNames(stored);
    const missing = wanted.filter((name) => !names.of(holder).includes(name));
    const free = missing.filter((name) => !names.otherHolder(name, holder, this.api.serverTime()));
    if (free.length === 0) return missing.length === 0;
    const published = await publishers();
    const added = free.map((name) => ({
      name,
      holder: published.get(name) ?? holder,
      route: name === hostName || undefined,
    }));
    await this.write(stored, [...names.all.filter(({ name }) => !free.includes(name)), ...added]);
    return free.length === missing.length && added.every((entry) => entry.holder === holder);
  }

  async release(holder: ServiceKey, unwanted: string[], holdMs: number): Promise<void> {
    const stored = await this.read();
    const heldUntil = this.api.serverTime() + holdMs;
    const released = (entry: NameEntry): NameEntry =>
      entry.holder === holder && unwanted.includes(entry.name) ? { heldUntil, ...entry } : entry;
    await this.write(stored, parseNames(stored).all.map(released));
  }

  private read(): Promise<ConfigMap | undefined> {
    return this.api.get(pathOf('ConfigMap', this.namespace, NAMES_RECORD));
  }

  private async write(stored: ConfigMap | undefined, entries: NameEntry[]): Promise<void> {
    const now = this.api.serverTime();
    const text = JSON.stringify(entries.filter(({ heldUntil }) => heldUntil === undefined || now < heldUntil));
    const { uid, resourceVersion } = stored?.metadata ?? {};
    const labels = { [USED_PORTS_LABEL]: 'names' };
    const metadata = { namespace: this.namespace, name: NAMES_RECORD, uid, resourceVersion, labels };
    if (text !== stored?.data?.[KEY]) await writeConfigMap(this.api, { metadata, data: { [KEY]: text } });
  }
}
