import type { Cluster } from '../cluster.js';
import { digest } from '../dataplanes/helpers.js';
import { messageOf } from '../errors.js';
import { METADATA_ONLY } from '../kube/api.js';
import { hasCode } from '../kube/api-error.js';
import { pathOf } from '../kube/paths.js';
import type { Service } from '../kube/service.js';
import { keyOf } from '../kube/service.js';

export interface ServiceEvent {
  reason:
    | 'PortMoved'
    | 'PortRefused'
    | 'NoPool'
    | 'ForwardingFailed'
    | 'ForwardingPending'
    | 'NotHonoured'
    | 'BindingsRemoved';
  message: string;
}

/**
 * Records an Event on the Service, once: the Event's name comes from what it says. One that `mayRepeat` is looked
 * for first, so that a Service which stays pending causes no writes. A failure here never fails the caller.
 */
export async function recordEvent(
  cluster: Cluster,
  service: Service,
  notice: ServiceEvent,
  mayRepeat = true,
): Promise<void> {
  const { namespace, name, uid } = service.metadata;
  const { reason } = notice;
  const message = notice.message.slice(0, 1024);
  const eventName = `${name}.${digest(`${uid} ${reason} ${message}`, 16)}`;
  const now = new Date().toISOString();
  const quick = { accept: METADATA_ONLY, attempts: 2, timeoutMs: 2000 };
  try {
    if (mayRepeat && (await cluster.api.get(pathOf('Event', namespace, eventName), quick))) return;
    const event = {
      metadata: { name: eventName },
      involvedObject: { apiVersion: 'v1', kind: 'Service', namespace, name, uid },
      type: reason === 'PortMoved' || reason === 'ForwardingPending' ? 'Normal' : 'Warning',
      reason,
      message,
      source: { component: 'portlease' },
      firstTimestamp: now,
      lastTimestamp: now,
      count: 1,
    };
    await cluster.api.create(pathOf('Event', namespace), event, quick);
    cluster.log.info({ service: keyOf(service), reason }, message);
  } catch (error) {
    if (!hasCode(error, 409)) cluster.log.warn({ service: keyOf(service), reason, error: messageOf(error) }, message);
  }
}
