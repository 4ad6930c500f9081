import { formatAssigned, parseAssigned } from '../annotations/assigned.js';
import type { Api } from '../kube/api.js';
import { writeConfigMap } from '../kube/config-maps.js';
import type { ConfigMap, Service } from '../kube/objects.js';
import { pathOf } from '../kube/paths.js';
import type { ServiceKey } from '../kube/service.js';
import { inSameNamespace, isServiceKey, keyOf } from '../kube/service.js';
import type { Grant } from '../model/ports.js';
import type { Waiter, Waiters } from '../model/waiters.js';
import { validate } from '../schemas/validate.js';
import { USED_PORTS_LABEL } from './used-ports.js';

export const WAITING_RECORD = 'portlease-waiting';
const KEY = 'waiting.v1.json';

/** So that the record fits in a ConfigMap, and one namespace can't fill it. */
const MAX_PER_NAMESPACE = 2000;
const MAX_WAITERS = 2000;
const MAX_PORTS_IN_ALL = 20_000;

/** A damaged record counts as an empty one, which the sweep fills again. */
export function parseWaiting(configMap: ConfigMap | undefined): Waiter[] {
  try {
    const entries = validate('waiting', JSON.parse(configMap?.data?.[KEY] ?? ''), 'a record of waiting Services');
    return entries.flatMap(({ holder, pool, created, version, ports }) =>
      isServiceKey(holder) ? { holder, pool, created, version, grants: parseAssigned(ports) } : [],
    );
  } catch {
    return [];
  }
}

/** The entry that the Service should have. Past the limits it has none, and gets a port only if nobody else asks first. */
export function waiterFor(service: Service, pool: string, grants: Grant[], waiters: Waiters): Waiter | undefined {
  if (grants.length === 0) return undefined;
  const holder = keyOf(service);
  const others = waiters.all.filter((waiter) => waiter.holder !== holder);
  const withThese = (some: Waiter[]): number => some.reduce((sum, each) => sum + each.grants.length, grants.length);
  const ofNamespace = others.filter((waiter) => inSameNamespace(waiter.holder, holder));
  if (
    others.length >= MAX_WAITERS ||
    withThese(others) > MAX_PORTS_IN_ALL ||
    withThese(ofNamespace) > MAX_PER_NAMESPACE
  )
    return undefined;
  const created = Date.parse(service.metadata.creationTimestamp ?? '') || 0;
  const recorded = waiters.of(holder);
  const version = recorded?.created === created ? recorded.version : Number(service.metadata.resourceVersion) || 0;
  return { holder, pool, created, version, grants };
}

/** Replaces or removes one Service's entry. It throws a conflict if another writer comes between. */
export async function saveWaiter(api: Api, namespace: string, holder: ServiceKey, waiter?: Waiter): Promise<void> {
  const path = pathOf('ConfigMap', namespace, WAITING_RECORD);
  const stored = await api.get(path);
  const entries = [...parseWaiting(stored).filter((each) => each.holder !== holder), ...(waiter ? [waiter] : [])];
  if (entries.length === 0) return stored && api.delete(path, stored);
  const text = JSON.stringify(entries.map(({ grants, ...rest }) => ({ ...rest, ports: formatAssigned(grants) })));
  if (text === stored?.data?.[KEY]) return;
  const { uid, resourceVersion } = stored?.metadata ?? {};
  const metadata = { namespace, name: WAITING_RECORD, uid, resourceVersion, labels: { [USED_PORTS_LABEL]: 'waiting' } };
  await writeConfigMap(api, { metadata, data: { [KEY]: text } });
}
