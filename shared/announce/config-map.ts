import { announcementsOf } from '../annotations/announcements.js';
import { PORTS_CHANGED_AT, PUBLISHED_LABEL } from '../annotations/names.js';
import type { Service } from '../kube/objects.js';
import { portsOf } from '../kube/service.js';
import type { Grant } from '../model/ports.js';
import { portName } from '../model/ports.js';
import type { OutputKind } from './output.js';
import { mustWait } from './output.js';

/** The ConfigMap that tells the app its address and its outside ports. */
export const configMap: OutputKind = {
  subject: 'its ConfigMap',
  apiVersion: 'v1',
  kind: 'ConfigMap',
  label: PUBLISHED_LABEL,
  isAskedFor: ({ publish }) => publish,
  wanted(facts, stored) {
    if (!facts.asked.publish) return undefined;
    return mustWait(facts, stored)
      ? 'keep'
      : { data: outsideValues(facts.service, facts.shown[0] ?? '', facts.grants) };
  },
  whileFrozen: (service) => (announcementsOf(service).publish ? 'keep' : undefined),
  annotations({ data }, stored, now): Record<string, string> {
    const movesPort = Object.entries(stored?.data ?? {}).some(
      ([key, value]) => key.startsWith('OUTSIDE_PORT_') && (data?.[key] ?? value) !== value,
    );
    return movesPort ? { [PORTS_CHANGED_AT]: now } : {};
  },
};

/** The data of the published ConfigMap. `grants` are the ports that the status shows, in the order of `spec.ports`. */
export function outsideValues(service: Service, host: string, grants: Grant[]): Record<string, string> {
  const names = new Map(portsOf(service).map((port) => [portName(port), port.name]));
  const byName = grants.flatMap((grant) => {
    const name = names.get(portName(grant));
    return name ? [[`OUTSIDE_PORT_${name.toUpperCase().replaceAll('-', '_')}`, `${grant.outside}`]] : [];
  });
  // A later entry wins: a number over a name made of digits, and the first of two protocols over the second.
  const byNumber = grants.map(({ port, outside }) => [`OUTSIDE_PORT_${port}`, `${outside}`]).reverse();
  return { ...Object.fromEntries([...byName, ...byNumber]), OUTSIDE_HOST: host, OUTSIDE_PORT: `${grants[0]?.outside}` };
}
