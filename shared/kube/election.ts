import { setTimeout as sleep } from 'node:timers/promises';
import type { Api, KubeObject } from './api.js';
import { isConflict } from './api-error.js';
import { pathOf } from './paths.js';

export const LEADER_LEASE = 'portlease';

export interface LeaderLease extends KubeObject {
  spec: { holderIdentity?: string; leaseDurationSeconds?: number; renewTime?: string };
}

export interface Candidate {
  namespace: string;
  identity: string;
  seconds: number;
  /** Runs while this candidate leads. */
  lead(signal: AbortSignal): Promise<void>;
  onError(error: unknown): void;
}

/** Stands for election until `signal` aborts. Two leaders at once would only do the work twice. */
export async function campaign(api: Api, candidate: Candidate, signal: AbortSignal): Promise<void> {
  const { namespace, identity, seconds } = candidate;
  const path = pathOf('Lease', namespace, LEADER_LEASE);
  const call = { attempts: 1, timeoutMs: seconds * 300 };
  let seen = { version: '', at: 0 };
  let renewedAt = Number.NEGATIVE_INFINITY;
  let term: { stop: AbortController; done: Promise<void> } | undefined;

  const tryToLead = async (): Promise<boolean> => {
    const lease = await api.get<LeaderLease>(path, call);
    const renewTime = new Date().toISOString().replace('Z', '000Z');
    const spec = { holderIdentity: identity, leaseDurationSeconds: seconds, renewTime };
    if (!lease) {
      await api.create(pathOf('Lease', namespace), { metadata: { name: LEADER_LEASE }, spec }, call);
      return true;
    }
    // Expiry is judged by how long this process has seen no change, so the hosts' clocks need not agree.
    const version = lease.metadata.resourceVersion ?? '';
    if (version !== seen.version) seen = { version, at: performance.now() };
    const expired = performance.now() - seen.at > (lease.spec.leaseDurationSeconds ?? seconds) * 1000;
    if (lease.spec.holderIdentity && lease.spec.holderIdentity !== identity && !expired) return false;
    await api.replace(path, { ...lease, spec } as LeaderLease, call);
    return true;
  };
  const stepDown = async (): Promise<void> => {
    term?.stop.abort();
    await term?.done;
    term = undefined;
  };

  while (!signal.aborted) {
    try {
      renewedAt = (await tryToLead()) ? performance.now() : Number.NEGATIVE_INFINITY;
    } catch (error) {
      if (!isConflict(error)) candidate.onError(error);
    }
    if (performance.now() - renewedAt > seconds * 1000) await stepDown();
    else if (!term) {
      const stop = new AbortController();
      term = { stop, done: candidate.lead(stop.signal).catch(candidate.onError) };
    }
    await sleep(seconds * (term ? 300 : 100), undefined, { signal }).catch(() => undefined);
  }

  await stepDown();
  // Hand over at once, so that a rolling restart leaves no gap.
  const lease = await api.get<LeaderLease>(path, call).catch(() => undefined);
  if (lease?.spec.holderIdentity === identity) {
    await api.replace(path, { ...lease, spec: {} } as LeaderLease, call).catch(candidate.onError);
  }
}
