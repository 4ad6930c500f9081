import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { delay } from '../util/clock.js';
import type { Api } from './api.js';
import { isConflict } from './api-error.js';
import { pathOf } from './paths.js';

export const LEADER_LEASE = 'portlease';

export interface Election {
  namespace: string;
  /** The name of the Kubernetes Lease. */
  name: string;
  identity: string;
  /** How long a leader may stay silent before another takes over. */
  seconds: number;
  /** Runs while this process leads. */
  lead(signal: AbortSignal): Promise<void>;
  /** Called at each attempt that finds another leader. */
  follow?(leader: string): Promise<void>;
  onError(error: unknown): void;
}

/** Whether a replica leads now. It then keeps the ledger and the records current, and a command need not check them. */
export async function hasLeader(api: Api, namespace: string): Promise<boolean> {
  const {
    holderIdentity,
    leaseDurationSeconds = 0,
    renewTime = '',
  } = (await api.get(pathOf('Lease', namespace, LEADER_LEASE)))?.spec ?? {};
  return Boolean(holderIdentity) && api.serverTime() - Date.parse(renewTime) < leaseDurationSeconds * 1000;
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
    // A Lease's times must have microseconds.
    const renewTime = new Date(api.serverTime()).toISOString().replace('Z', '000Z');
    const spec = { holderIdentity: identity, leaseDurationSeconds: seconds, renewTime };
    if (!lease) {
      await api.create(
        pathOf('Lease', namespace),
        { metadata: { name, labels: { 'app.kubernetes.io/name': 'portlease' } }, spec },
        call,
      );
      return true;
    }
    const version = lease.metadata.resourceVersion ?? '';
    if (version !== seen.version) seen = { version, at: clock.now() };
    const { holderIdentity: leader, leaseDurationSeconds = seconds, renewTime: renewed = '' } = lease.spec ?? {};
    // Either clock can show that the leader is silent. The API server's lets a process that has just started take over
    // at once, but it is known only to within a second.
    const unchangedMs = clock.now() - seen.at;
    const unrenewedMs = api.serverTime() - Date.parse(renewed) - 1000 || 0;
    const silentMs = Math.max(unchangedMs, unrenewedMs);
    if (leader && leader !== identity && silentMs <= leaseDurationSeconds * 1000) {
      await stepDown();
      await election.follow?.(leader);
      return false;
    }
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
    // A leader renews after three tenths of the Lease's duration, and the others look after each tenth.
    await delay(clock, seconds * (term ? 300 : 100), signal);
  }

  await stepDown();
  // Hand over at once, so that a rolling restart leaves no gap.
  const lease = await api.get(path, call).catch(() => undefined);
  if (lease?.spec?.holderIdentity === identity) {
    await api.replace(path, { ...lease, spec: {} }, call).catch(election.onError);
  }
}

export function processIdentity(): string {
  return `${hostname()}-${randomBytes(3).toString('hex')}`;
}
