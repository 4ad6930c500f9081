import type { Service } from '../kube/service.js';
import {
  annotationOf,
  assignedTo,
  FIELD_MANAGER,
  ingressOf,
  isCompanion,
  OUR_CLASS,
  portsOf,
} from '../kube/service.js';
import { ASSIGNED_PORTS } from './annotations.js';
import type { Config } from './pool.js';
import type { Grant, Port } from './ports.js';
import { outsideName, portName } from './ports.js';

/** `foreign` is a LoadBalancer Service that is not portlease's to serve. `none` needs no load balancer. */
export type Ownership = 'ours' | 'foreign' | 'none';

export function ownershipOf(service: Service, config: Config): Ownership {
  const { spec, metadata } = service;
  if (spec.type !== 'LoadBalancer' || metadata.deletionTimestamp || isCompanion(service)) return 'none';
  if (spec.loadBalancerClass) return spec.loadBalancerClass === OUR_CLASS ? 'ours' : 'foreign';
  if (otherStatusWriter(service)) return config.defaultClass && config.takeOver ? 'ours' : 'foreign';
  // Turning defaultClass off stops new Services from being served. It cuts off none that is running.
  return config.defaultClass || ingressOf(service).length > 0 ? 'ours' : 'foreign';
}

export function statusManagersOf(service: Service): string[] {
  return (service.metadata.managedFields ?? [])
    .filter((entry) => entry.fieldsV1?.['f:status']?.['f:loadBalancer']?.['f:ingress'])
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

export function showsAnyOf(service: Service, addresses: string[]): boolean {
  return ingressOf(service).some((entry) => entry.ip !== undefined && addresses.includes(entry.ip));
}

/** The outside ports in its status. A status that lists none means the Service's own. */
export function statusPorts(service: Service): Port[] {
  const [first] = ingressOf(service);
  if (!first) return [];
  return (first.ports?.length ? first.ports : portsOf(service)).map(({ port, protocol }) => ({ port, protocol }));
}

/** Pairs the outside ports in its status with the Service's ports: by its annotation, else by their order. */
export function statusGrants(service: Service): Grant[] {
  const shown = statusPorts(service);
  if (shown.length === 0) return [];
  const unpaired = new Set(shown.map(portName));
  const paired = new Map<string, Grant>();
  const ports = portsOf(service);
  const inOrder = shown.length === ports.length ? shown : [];
  const guesses: Grant[] = [
    ...assignedTo(service),
    ...ports.map(({ port, protocol }, index) => ({ port, protocol, outside: inOrder[index]?.port ?? port })),
  ];
  for (const grant of guesses) {
    if (!paired.has(portName(grant)) && unpaired.delete(outsideName(grant))) paired.set(portName(grant), grant);
  }
  return [...paired.values()];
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
