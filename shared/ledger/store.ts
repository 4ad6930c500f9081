import { LEDGER_LABEL } from '../annotations/names.js';
import type { Api } from '../kube/api.js';
import { ignoring } from '../kube/api-error.js';
import { writeConfigMap } from '../kube/config-maps.js';
import type { ConfigMap } from '../kube/objects.js';
import { pathOf } from '../kube/paths.js';
import type { Lease } from '../model/lease.js';
import { portName } from '../model/ports.js';
import { mapLimited } from '../util/concurrency.js';
import { digest } from '../util/digest.js';
import { messageOf } from '../util/errors.js';
import {
  formatBlock,
  formatSuccessors,
  LEDGER_KEY,
  PINNED_KEY,
  PREVIOUS_KEY,
  parseBlock,
  parseBlockName,
  parseSuccessors,
  RESERVED_SUCCESSORS_KEY,
  SUCCESSORS_KEY,
  UnknownFormat,
} from './format.js';
import { Block, Snapshot } from './snapshot.js';

export const DAMAGED_LABEL = 'portlease.dev/damaged-ledger';

// A round that hangs holds up every caller, and the rounds retry by themselves.
const QUICK = { attempts: 1, timeoutMs: 4000 };

/** Reads and writes the ledger's blocks, each of which is one ConfigMap. */
export class BlockStore {
  constructor(
    private readonly api: Api,
    private readonly namespace: string,
  ) {}

  /** The ledger as it is now. Only the blocks that differ from `known` are fetched. */
  async read(known: Snapshot): Promise<Snapshot> {
    const options = { ...QUICK, query: { labelSelector: LEDGER_LABEL } };
    const listed = await this.api.listMetadata(pathOf('ConfigMap', this.namespace), options);
    const unchanged: Block[] = [];
    const changed: Block[] = [];
    for (const { metadata } of listed) {
      const place = parseBlockName(metadata.name);
      if (!place) continue;
      const block = known.block(place.pool, place.index);
      const same = block.stored?.uid === metadata.uid && block.stored?.resourceVersion === metadata.resourceVersion;
      if (same) unchanged.push(block);
      else changed.push(block);
    }
    const fetched = changed.length > 0 ? await mapLimited(changed, (block) => this.fetch(block)) : [];
    return new Snapshot([...unchanged, ...fetched.filter((block) => block !== undefined)]);
  }

  async fetch(known: Block): Promise<Block | undefined> {
    const configMap = await this.api.get(pathOf('ConfigMap', this.namespace, known.name), QUICK);
    return configMap && blockIn(configMap, known);
  }

  /** Writes the block over the version that it was read from, or creates it. */
  async write({ name, pool, index, leases, stored }: Block): Promise<Block> {
    const labels = { ...stored?.labels, [LEDGER_LABEL]: pool };
    // One empty entry in `managedFields` turns field tracking off. Tracking would slow each write and swell each list.
    const metadata = { ...stored, managedFields: stored && [{}], name, namespace: this.namespace, labels };
    const written = await writeConfigMap(this.api, { metadata, data: dataFor(leases) }, QUICK);
    return new Block(pool, index, leases, written.metadata);
  }

  /** Deletes the block, unless it has changed since it was read. */
  async delete({ name, stored }: Block): Promise<void> {
    if (stored)
      await this.api.delete(pathOf('ConfigMap', this.namespace, name), { metadata: stored }).catch(ignoring(409));
  }

  /** Copies a damaged block's text to another ConfigMap, for a person to inspect. */
  async setAside({ name, pool }: Block, text: string): Promise<void> {
    const metadata = {
      name: `${name}-damaged-${digest(text, 8)}`,
      namespace: this.namespace,
      labels: { [DAMAGED_LABEL]: pool },
    };
    await writeConfigMap(this.api, { metadata, data: { [LEDGER_KEY]: text } }, QUICK).catch(ignoring(409));
  }
}

/** What a lease's line has no column for goes under keys of its own, each of which is left out while it is empty. */
export function dataFor(leases: Lease[]): Record<string, string> {
  const previous = leases.flatMap((lease) => lease.previous ?? []);
  const pinned = [...leases, ...previous].filter((lease) => lease.pinned);
  const successors = formatSuccessors([...leases.filter(({ state }) => state !== 'reserved'), ...previous]);
  const ofReservations = formatSuccessors(leases.filter(({ state }) => state === 'reserved'));
  const data: Record<string, string> = { [LEDGER_KEY]: formatBlock(leases) };
  if (successors) data[SUCCESSORS_KEY] = successors;
  if (ofReservations) data[RESERVED_SUCCESSORS_KEY] = ofReservations;
  if (pinned.length > 0) data[PINNED_KEY] = pinned.map(portName).join(' ');
  if (previous.length > 0) data[PREVIOUS_KEY] = formatBlock(previous);
  return data;
}

/** The block that a ConfigMap holds. An earlier version's leases are reused where their lines are unchanged. */
export function blockIn(configMap: ConfigMap, { name, pool, index, leases }: Block): Block {
  const text = configMap.data?.[LEDGER_KEY] ?? '';
  try {
    const pinned = new Set(configMap.data?.[PINNED_KEY]?.split(' '));
    const withPin = (lease: Lease): Lease =>
      pinned.size > 0 && !lease.pinned && pinned.has(portName(lease)) ? { ...lease, pinned: true } : lease;
    const successors = parseSuccessors(configMap.data?.[SUCCESSORS_KEY]);
    const ofReservations = parseSuccessors(configMap.data?.[RESERVED_SUCCESSORS_KEY]);
    // A successor is not part of a lease's line, so a lease that is reused may have gained or lost one.
    const withSuccessor = (lease: Lease): Lease => {
      const stored = lease.state === 'reserved' ? ofReservations : successors;
      const successor = stored.size > 0 ? stored.get(portName(lease)) : undefined;
      return lease.successor || successor ? { ...lease, successor } : lease;
    };
    const coveredText = configMap.data?.[PREVIOUS_KEY];
    const coveredLeases = coveredText ? parseBlock(coveredText, pool, index) : [];
    const covered = new Map(coveredLeases.map((each) => [portName(each), withSuccessor(withPin(each))]));
    const parsed = parseBlock(text, pool, index, leases).map((lease) => {
      const previous = lease.state === 'reserved' ? covered.get(portName(lease)) : undefined;
      if (!previous) return withSuccessor(withPin(lease));
      // The port's pin belongs to the covered lease. The reservation shares it only with the same holder.
      return {
        ...withSuccessor(lease),
        previous,
        pinned: previous.holder === lease.holder ? previous.pinned : undefined,
      };
    });
    return new Block(pool, index, parsed, configMap.metadata);
  } catch (error) {
    const kind = error instanceof UnknownFormat ? 'unknown-format' : 'damaged';
    const message = `ledger block ${name} can't be used: ${messageOf(error)}`;
    return new Block(pool, index, [], configMap.metadata, { kind, message, text });
  }
}
