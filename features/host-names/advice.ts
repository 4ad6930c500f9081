import type { ClusterState } from '../../shared/allocator/cluster-state.js';
import { publicUntil } from '../../shared/annotations/limits.js';
import type { EventRecorder } from '../../shared/events/recorder.js';
import { QUICK } from '../../shared/events/recorder.js';
import type { Api } from '../../shared/kube/api.js';
import type { Service } from '../../shared/kube/objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import { keyOf, splitKey } from '../../shared/kube/service.js';
import { describeMoves } from '../../shared/messages/ports.js';
import type { Placement } from '../../shared/model/placement.js';
import type { Pool } from '../../shared/model/pool.js';
import { portName } from '../../shared/model/ports.js';
import { assignedUrls, HOST } from './annotations.js';
import { privateNamesBehind } from './exposure.js';
import { gatewayOwning } from './routes/gateway.js';

/** A browser that is redirected calls the usual port, and reaches whoever has that. */
export function webAdvice(placements: Placement[], webPorts: number[], pool?: Pool): string[] {
  const isWeb = ({ grant, moved, why, url }: Placement): boolean =>
    moved && !url && why.code !== 'waiting' && grant.protocol === 'TCP' && webPorts.includes(grant.port);
  const port = placements.findLast(isWeb)?.grant.port;
  const remedy = pool?.hostNames
    ? 'put it behind an Ingress or a Gateway'
    : "set the pool's hostNames, or use an Ingress or a Gateway";
  return port ? [`a web app's redirects go to whoever has port ${port}: ${remedy}`] : [];
}

export const NAME_HINT = ' (for a name, set hostNames)';

/** A move of 443 gets `webAdvice` in its place. */
export function nameHint({ grant, why }: Placement, pool: Pool | undefined): string {
  if (portName(grant) !== '80/TCP' || why.code !== 'conflict') return '';
  if (!pool?.hostNames) return NAME_HINT;
  return pool.hostNames.automatic ? '' : ` (for a name, set ${HOST})`;
}

/** How that warning begins. `share` asks first if it gets one. */
export const NAMES_END = 'these names end while it is open to the Internet';

/** For a request that shares an ingress controller's Service. */
export function warnOfEndingNames(service: Service, state: ClusterState, now: number): string[] {
  const names = now < publicUntil(service) ? [...new Set(privateNamesBehind(service, state))].sort() : [];
  const more = names.length > MAX_LISTED ? ` and ${names.length - MAX_LISTED} more` : '';
  return names.length > 0 ? [`${NAMES_END}: ${names.slice(0, MAX_LISTED).join(', ')}${more}`] : [];
}

const MAX_LISTED = 10;

export async function recordNameEvents(
  { api, events }: { api: Api; events: EventRecorder },
  before: Service,
  after: Service,
  moves: Placement[],
): Promise<void> {
  if (moves.length > 0) await tellGateway(api, events, before, moves);
  const urls = [...assignedUrls(after).values()];
  if (urls.length === 0 || `${urls}` === `${[...assignedUrls(before).values()]}`) return;
  await events.record(before, {
    type: 'Normal',
    reason: 'NameAssigned',
    message: `it is served at ${urls.join(' and ')}`,
  });
}

const GATEWAY = { apiVersion: 'gateway.networking.k8s.io/v1', kind: 'Gateway' };

/** Where a Gateway's controller made the Service, nobody has seen the webhook's warning. */
async function tellGateway(api: Api, events: EventRecorder, service: Service, moves: Placement[]): Promise<void> {
  const { namespace, name } = splitKey(gatewayOwning(service) ?? '/');
  const gateway = name && (await api.get(pathOf('Gateway', namespace, name), QUICK).catch(() => undefined));
  const message = `its Service ${keyOf(service)}: ${describeMoves(moves).join('; ')}`;
  if (gateway) await events.record(gateway, { type: 'Warning', reason: 'PortMoved', message }, GATEWAY);
}
