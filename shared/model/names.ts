import type { ServiceKey } from '../kube/service.js';
import { inSameNamespace } from '../kube/service.js';
import type { Valid } from '../schemas/validate.js';

/** So that the record fits in a ConfigMap, and one namespace can't fill it. */
export const MAX_NAMES_PER_NAMESPACE = 256;
export const MAX_NAMES = 2000;

/**
 * A DNS name and its holder. Once the holder gives it up, it stays with the holder's namespace until `heldUntil`.
 * `route` marks a web app's host name.
 */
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

  /** Whether the Service has this name, or was the last to have it. */
  isOrWasOf(name: string, holder: ServiceKey): boolean {
    return this.byName.get(name)?.holder === holder;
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
