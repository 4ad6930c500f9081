import type { Service } from '../kube/objects.js';
import { annotationOf, assignedTo, ingressOf, isCompanion, OUR_CLASS } from '../kube/service.js';
import { FIELD_MANAGER } from '../kube/transport.js';
import { ASSIGNED_PORTS } from './annotations.js';
import type { Config } from './pool.js';
import { outsideName, portName } from './ports.js';

/** `foreign` is a LoadBalancer Service that portlease does not serve. `none` needs no load balancer. */
export type Ownership = 'ours' | 'foreign' | 'none';

export function ownershipOf(service: Service, config: Config): Ownership {
  const { spec, metadata } = service;
  if (spec.type !== 'LoadBalancer' || metadata.deletionTimestamp || isCompanion(service)) return 'none';
  if (spec.loadBalancerClass) return spec.loadBalancerClass === OUR_CLASS ? 'ours' : 'foreign';
  if (otherStatusWriter(service)) return config.defaultClass && config.takeOver ? 'ours' : 'foreign';
  // Turning defaultClass off stops new Services from being served. It cuts off none that is running.
  return config.defaultClass || ingressOf(service).length > 0 ? 'ours' : 'foreign';
}

/** The fields that one entry of `managedFields` owns. */
export type FieldSet = { [field: string]: FieldSet | undefined };

export function statusManagersOf(service: Service): string[] {
  return (service.metadata.managedFields ?? [])
    .filter((entry) => (entry.fieldsV1 as FieldSet | undefined)?.['f:status']?.['f:loadBalancer']?.['f:ingress'])
    .map((entry) => entry.manager ?? 'unknown');
}

/** The other load balancer that wrote this Service's status, if one did. */
export function otherStatusWriter(service: Service): string | undefined {
  if (ingressOf(service).length === 0) return undefined;
  const managers = statusManagersOf(service);
  if (managers.includes(FIELD_MANAGER)) return undefined;
  const manager = managers[0] ?? 'unknown';
  if (!annotationOf(service, ASSIGNED_PORTS)) return manager;
  // A backup tool restores our status under its own name, and a person with kubectl is no load balancer.
  const assigned = assignedTo(service).map(outsideName).join();
  const restored = ingressOf(service).every((entry) => entry.ports?.map(portName).join() === assigned);
  return restored || manager.startsWith('kubectl') ? undefined : manager;
}

/** Who goes first when Services compete: those that show an address, then those assigned ports, then the oldest. */
export function byAdoptionOrder(a: Service, b: Service): number {
  const rank = (service: Service): number =>
    ingressOf(service).length > 0 ? 0 : annotationOf(service, ASSIGNED_PORTS) ? 1 : 2;
  const age = ({ metadata }: Service): number => Date.parse(metadata.creationTimestamp ?? '') || 0;
  // Timestamps count whole seconds. Within one, the version is the best hint at the order.
  const version = ({ metadata }: Service): number => Number(metadata.resourceVersion) || 0;
  return rank(a) - rank(b) || age(a) - age(b) || version(a) - version(b);
}
