import type { Api } from '../kube/api.js';
import { writeConfigMap } from '../kube/config-maps.js';
import type { ConfigMap } from '../kube/objects.js';
import { pathOf } from '../kube/paths.js';
import type { ServiceKey } from '../kube/service.js';
import { inSameNamespace, isServiceKey } from '../kube/service.js';
import type { Valid } from '../schemas/validate.js';
import { validate } from '../schemas/validate.js';
import { USED_PORTS_LABEL } from './record.js';

export const NAMES_RECORD = 'portlease-names';
const KEY = 'names.v1.json';

/** So that the record fits in a ConfigMap, and one namespace can't fill it. */
export const MAX_NAMES_PER_NAMESPACE = 256;
const MAX_NAMES = 2000;

/** A DNS name and its holder. Once the holder gives it up, it stays with the holder's namespace until `heldUntil`. */
export type NameEntry = Valid<'names'>[number];

/** Which Service has which DNS name. */
export class Names {
  private readonly byName: Map<string, NameEntry>;

  constructor(readonly all: NameEntry[] = []) {
    this.byName = new Map(all.map((entry) => [entry.name, entry]));
  }

  /** The names that the Service has now. */
  of(holder: ServiceKey): string[] {
    return this.all.flatMap((entry) => (entry.holder === holder && entry.heldUntil === undefined ? entry.name : []));
  }

  /** The other Service that keeps `asker` from having this name, if one does. */
  otherHolder(name: string, asker: ServiceKey, now: number): ServiceKey | undefined {
    const { holder = asker, heldUntil } = this.byName.get(name) ?? {};
    const isKept = heldUntil === undefined || (now < heldUntil && !inSameNamespace(holder, asker));
    return holder !== asker && isKept ? holder : undefined;
  }

  /** How many names the Service may have, those that it has included. */
  roomFor(asker: ServiceKey, now: number): number {
    const others = this.all.filter(({ holder, heldUntil }) => (heldUntil ? now < heldUntil : holder !== asker));
    const ofNamespace = others.filter(({ holder }) => inSameNamespace(holder, asker));
    const room = Math.min(MAX_NAMES - others.length, MAX_NAMES_PER_NAMESPACE - ofNamespace.length);
    return Math.max(room, this.of(asker).length);
  }

  /** How long until the next hold ends. No event reports that. */
  nextChangeMs(now: number): number | undefined {
    const left = this.all.flatMap(({ heldUntil = 0 }) => (heldUntil > now ? heldUntil - now : []));
    return left.length > 0 ? Math.min(...left) : undefined;
  }
}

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
    wanted: string[],
    publishers: () => Promise<Map<string, ServiceKey>>,
  ): Promise<boolean> {
    const stored = await this.read();
    const names = parseNames(stored);
    const missing = wanted.filter((name) => !names.of(holder).includes(name));
    const free = missing.filter((name) => !names.otherHolder(name, holder, this.api.serverTime()));
    if (free.length === 0) return missing.length === 0;
    const published = await publishers();
    const added = free.map((name) => ({ name, holder: published.get(name) ?? holder }));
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
