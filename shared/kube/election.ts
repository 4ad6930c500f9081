import { delay } from '../clock.js';
import type { Api } from './api.js';
import { isConflict } from './api-error.js';
import { pathOf } from './paths.js';

export const LEADER_LEASE = 'portlease';

export interface Election {
  namespace: string;
  /** Of the Lease. */
  name: string;
  identity: string;
  seconds: number;
  /** Runs while this process leads. */
  lead(signal: AbortSignal): Promise<void>;
  onError(error: unknown): void;
}

/** Takes part in a leader election until `signal` aborts. Two leaders at once would only do the work twice. */
export async function runElection(api: Api, election: Election, signal: AbortSignal): Promise<void> {
  const { namespace, name, identity, seconds } = election;
  const { clock } = api;
  const path = pathOf('Lease', namespace, name);
  const call = { attempts: 1, timeoutMs: seconds * 300 };
  let seen = { version: '', at: 0 };
  let renewedAt = Number.NEGATIVE_INFINITY;
  let term: { stop: AbortController; done: Promise<void> } | undefined;

  const tryToLead = async (): Promise<boolean> => {
    const lease = await api.get(path, call);
    const renewTime = new Date(clock.now()).toISOString().replace('Z', '000Z');
    const spec = { holderIdentity: identity, leaseDurationSeconds: seconds, renewTime };
    if (!lease) {
      await api.create(pathOf('Lease', namespace), { metadata: { name }, spec }, call);
      return true;
    }
    // Expiry is judged by how long this process has seen no change, so the hosts' clocks need not agree.
    const version = lease.metadata.resourceVersion ?? '';
    if (version !== seen.version) seen = { version, at: clock.now() };
    const expired = clock.now() - seen.at > (lease.spec?.leaseDurationSeconds ?? seconds) * 1000;
    if (lease.spec?.holderIdentity && lease.spec?.holderIdentity !== identity && !expired) return false;
    await api.replace(path, { ...lease, spec }, call);
    return true;
  };
  const stepDown = async (): Promise<void> => {
    term?.stop.abort();
    await term?.done;
    term = undefined;
  };

  while (!signal.aborted) {
    try {
      renewedAt = (await tryToLead()) ? clock.now() : Number.NEGATIVE_INFINITY;
    } catch (error) {
      if (!isConflict(error)) election.onError(error);
    }
    if (clock.now() - renewedAt > seconds * 1000) await stepDown();
    else if (!term) {
      const stop = new AbortController();
      term = { stop, done: election.lead(stop.signal).catch(election.onError) };
    }
    await delay(clock, seconds * (term ? 300 : 100), signal);
  }

  await stepDown();
  // Hand over at once, so that a rolling restart leaves no gap.
  const lease = await api.get(path, call).catch(() => undefined);
  if (lease?.spec?.holderIdentity === identity) {
    await api.replace(path, { ...lease, spec: {} }, call).catch(election.onError);
  }
}
