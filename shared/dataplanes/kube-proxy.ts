import { portName } from '../allocator/ports.js';
import type { Api } from '../kube/api.js';
import { isNamespaceTerminating, isRefusal } from '../kube/api-error.js';
import { replacingMap, satisfiesPatch } from '../kube/merge-patch.js';
import type { Ingress, MergePatch, Service } from '../kube/objects.js';
import { pathOf, servicePath, statusPath } from '../kube/paths.js';
import type { ServiceKey } from '../kube/service.js';
import {
  annotationOf,
  COMPANION_CLASS,
  ingressOf,
  isCompanion,
  keyOf,
  portsOf,
  SOURCE_RANGES,
  sourceRangesOf,
  splitKey,
  statusAddresses,
} from '../kube/service.js';
import { retry } from '../reconcile/result.js';
import { KERNEL_FORWARDING } from './capabilities.js';
import type { Applied, CurrentForwarding, Forwarder, ForwardingSpec, ForwardingStatus } from './data-plane.js';
import { applied, failed } from './data-plane.js';
import { HELPER_LABEL, HELPER_POOL, helperMetadata, helperName, inventoryOf, recordedOn } from './helpers.js';
import type { DataPlaneDefinition } from './registry.js';

/** A second Service, the companion, has the leased ports and the pool's address as a VIP. */
export const kubeProxy: DataPlaneDefinition = {
  capabilities: { ...KERNEL_FORWARDING, usesCompanions: true },
  connect: (api) => ({
    name: 'kube-proxy',
    read: async (key) => new CompanionForwarder(api, await api.get(servicePath(companionKey(key)))),
    list: async (loadBalancers) =>
      inventoryOf(
        loadBalancers.filter(isCompanion),
        companionKey,
        (companion) => new CompanionForwarder(api, companion),
      ),
  }),
};

function companionKey(key: ServiceKey): ServiceKey {
  return `${splitKey(key).namespace}/${helperName(key)}`;
}

class CompanionForwarder implements Forwarder {
  constructor(
    private readonly api: Api,
    private readonly companion: Service | undefined,
  ) {}

  /** Either the class or the label identifies it, since anyone may remove the label and a change of type drops the class. */
  get exists(): boolean {
    const { companion } = this;
    if (!companion) return false;
    return isCompanion(companion) || companion.metadata.labels?.[HELPER_LABEL] === companion.metadata.name;
  }

  current(): CurrentForwarding | undefined {
    const { companion } = this;
    if (!companion || !this.exists) return undefined;
    const { poolName, leaseDigests } = recordedOn(companion);
    // A port's name, such as tcp-80, holds the Service's own number.
    const grants = portsOf(companion).map(({ name = '', port, protocol }) => ({
      port: Number(name.split('-')[1]),
      protocol,
      outside: port,
      since: 0,
    }));
    return {
      grants,
      addresses: statusAddresses(companion),
      sourceRanges: sourceRangesOf(companion),
      pool: { name: poolName },
      leaseDigests,
    };
  }

  inspect(spec: ForwardingSpec): ForwardingStatus | undefined {
    const { companion } = this;
    const upToDate =
      companion &&
      !companion.metadata.deletionTimestamp &&
      satisfiesPatch(companion, companionFor(spec, companion)) &&
      satisfiesPatch(ingressOf(companion), vips(spec));
    return upToDate ? { addresses: spec.addresses } : undefined;
  }

  async apply(spec: ForwardingSpec): Promise<Applied> {
    let { companion } = this;
    if (!companion) return this.create(spec);
    if (!this.exists) return failed({ code: 'companion-name-taken', companion: keyOf(companion) });
    if (companion.metadata.deletionTimestamp) {
      await this.withdraw();
      return failed({ code: 'companion-terminating', companion: keyOf(companion) });
    }
    if (mustBeRecreated(companion, spec)) {
      await this.withdraw();
      return retry('the companion was deleted, to be created again');
    }
    const path = servicePath(keyOf(companion));
    const patch = companionFor(spec, companion);
    try {
      if (!satisfiesPatch(companion, patch)) companion = await this.api.patch(path, companion, patch);
    } catch (error) {
      if (!isRefusal(error)) throw error;
      return { kind: 'refused', problem: { code: 'companion-refused', reason: error.message } };
    }
    const ingress = vips(spec);
    if (!satisfiesPatch(ingressOf(companion), ingress)) {
      await this.api.patch(statusPath(path), companion, { status: { loadBalancer: { ingress } } });
    }
    return applied({ addresses: spec.addresses });
  }

  async withdraw(): Promise<void> {
    const { api, companion } = this;
    if (!companion) return;
    const path = servicePath(keyOf(companion));
    // A finalizer would keep the companion after the delete, and with it the VIP.
    const lingers = companion.metadata.finalizers?.length && ingressOf(companion).length > 0;
    const cleared = { status: { loadBalancer: { ingress: null } } };
    const seen = lingers ? await api.patch(statusPath(path), companion, cleared) : companion;
    if (!seen.metadata.deletionTimestamp) await api.delete(path, seen);
  }

  /** A new companion has no status, so it forwards nothing yet. */
  private async create(spec: ForwardingSpec): Promise<Applied> {
    const wanted = companionFor(spec);
    const metadata = { ...wanted.metadata, ...helperMetadata(spec), name: helperName(spec.key) };
    try {
      const created = await this.api.create(pathOf('Service', spec.service.metadata.namespace), {
        ...wanted,
        metadata,
      });
      return { kind: 'created', forwarder: new CompanionForwarder(this.api, created) };
    } catch (error) {
      if (!isRefusal(error)) throw error;
      return failed(
        isNamespaceTerminating(error)
          ? { code: 'namespace-terminating' }
          : { code: 'companion-refused', reason: error.message },
      );
    }
  }
}

/** The class and the first IP family are immutable, and a change of pool would briefly put new ports on old addresses. */
function mustBeRecreated(companion: Service, { service, pool, addresses }: ForwardingSpec): boolean {
  const onOtherAddresses = ingressOf(companion).some(({ ip = '' }) => !addresses.includes(ip));
  return (
    !isCompanion(companion) ||
    companion.spec.ipFamilies?.[0] !== service.spec.ipFamilies?.[0] ||
    (onOtherAddresses && annotationOf(companion, HELPER_POOL) !== pool.name)
  );
}

function vips({ addresses }: ForwardingSpec): Ingress[] {
  return addresses.map((ip) => ({ ip, ipMode: 'VIP' }));
}

/** The companion, as a merge patch over `existing`. */
function companionFor(forwarding: ForwardingSpec, existing?: Service): MergePatch<Service> {
  const { service, grants } = forwarding;
  const { spec, metadata } = service;
  const targets = new Map(portsOf(service).map((port) => [portName(port), port.targetPort ?? port.port]));
  const { labels, annotations } = helperMetadata(forwarding);
  return {
    metadata: {
      labels,
      annotations: { ...annotations, [SOURCE_RANGES]: null },
      ownerReferences: [{ apiVersion: 'v1', kind: 'Service', name: metadata.name, uid: metadata.uid ?? '' }],
    },
    spec: {
      type: 'LoadBalancer',
      loadBalancerClass: COMPANION_CLASS,
      allocateLoadBalancerNodePorts: false,
      selector: replacingMap(spec.selector, existing?.spec.selector),
      ports: grants.map((grant) => ({
        name: `${grant.protocol.toLowerCase()}-${grant.port}`,
        port: grant.outside,
        protocol: grant.protocol,
        targetPort: targets.get(portName(grant)),
      })),
      ipFamilies: spec.ipFamilies,
      ipFamilyPolicy: spec.ipFamilyPolicy,
      externalIPs: null,
      loadBalancerSourceRanges: sourceRangesOf(service),
      externalTrafficPolicy: spec.externalTrafficPolicy,
      internalTrafficPolicy: spec.internalTrafficPolicy,
      publishNotReadyAddresses: spec.publishNotReadyAddresses || null,
      sessionAffinity: spec.sessionAffinity,
      sessionAffinityConfig: spec.sessionAffinityConfig ?? null,
    },
  };
}
