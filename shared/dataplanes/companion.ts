import { portName } from '../allocator/ports.js';
import type { Api } from '../kube/api.js';
import { hasCode } from '../kube/api-error.js';
import { contains, exactly } from '../kube/merge-patch.js';
import { pathOf, servicePath } from '../kube/paths.js';
import type { Ingress, Service } from '../kube/service.js';
import {
  annotationOf,
  COMPANION_CLASS,
  ingressOf,
  isCompanion,
  keyOf,
  portsOf,
  SOURCE_RANGES,
  sourceRangesOf,
} from '../kube/service.js';
import {
  type DataPlane,
  type ForwardingSpec,
  type ForwardingStatus,
  type Helpers,
  helperMetadata,
  type NewHelper,
} from './data-plane.js';
import { HELPER_LABEL, HELPER_POOL, helperName } from './helpers.js';

/** Either mark will do, since anyone may remove the label and a change of type drops the class. */
function isOurCompanion(service: Service): boolean {
  return isCompanion(service) || service.metadata.labels?.[HELPER_LABEL] === service.metadata.name;
}

/** The `kube-proxy` data plane: a second Service has the leased ports and the address as a VIP. */
export class CompanionPlane implements DataPlane {
  constructor(private readonly api: Api) {}

  inspect(exposure: ForwardingSpec, { companion }: Helpers): ForwardingStatus | undefined {
    const right =
      companion &&
      !companion.metadata.deletionTimestamp &&
      contains(companion, wanted(exposure, companion)) &&
      contains(ingressOf(companion), vips(exposure));
    return right ? { addresses: exposure.addresses } : undefined;
  }

  async expose(exposure: ForwardingSpec, helpers: Helpers): Promise<ForwardingStatus | NewHelper | 'again'> {
    let { companion } = helpers;
    if (!companion) return this.create(exposure);
    if (!isOurCompanion(companion)) {
      return {
        addresses: [],
        problem: `the Service ${keyOf(companion)} has the name of its companion: rename that one`,
      };
    }
    if (companion.metadata.deletionTimestamp) {
      await this.withdraw(exposure.holder, helpers);
      return {
        addresses: [],
        problem: `its companion ${keyOf(companion)} is being deleted: remove any finalizer from it`,
      };
    }
    if (mustBeRemade(companion, exposure)) {
      await this.withdraw(exposure.holder, helpers);
      return 'again';
    }
    const path = servicePath(keyOf(companion));
    const patch = wanted(exposure, companion);
    if (!contains(companion, patch)) companion = await this.api.patch<Service>(path, companion, patch);
    const ingress = vips(exposure);
    if (!contains(ingressOf(companion), ingress)) {
      await this.api.patch(`${path}/status`, companion, { status: { loadBalancer: { ingress } } });
    }
    return { addresses: exposure.addresses };
  }

  carries(_holder: string, { companion }: Helpers): boolean {
    return companion !== undefined && isOurCompanion(companion);
  }

  async withdraw(_holder: string, { companion }: Helpers): Promise<void> {
    if (companion) await removeCompanion(this.api, companion);
  }

  /** With no status it forwards nothing yet. */
  private async create(exposure: ForwardingSpec): Promise<ForwardingStatus | NewHelper> {
    const { metadata, spec } = wanted(exposure);
    const annotations = helperMetadata(exposure).annotations;
    const body = { metadata: { ...metadata, annotations, name: helperName(exposure.holder) }, spec };
    try {
      const path = pathOf('Service', exposure.service.metadata.namespace);
      return { made: { companion: await this.api.create<Service>(path, body) } };
    } catch (error) {
      if (!hasCode(error, 400, 403, 422)) throw error;
      const remedy = error.message.includes('quota') ? ". Raise the namespace's quota: each Service counts twice" : '';
      return { addresses: [], problem: `its companion Service was refused: ${error.message}${remedy}` };
    }
  }
}

export async function removeCompanion(api: Api, companion: Service): Promise<void> {
  const path = servicePath(keyOf(companion));
  // Someone's finalizer would keep it, and with it the VIP.
  const lingers = companion.metadata.finalizers?.length && ingressOf(companion).length > 0;
  const cleared = { status: { loadBalancer: { ingress: null } } };
  const seen = lingers ? await api.patch<Service>(`${path}/status`, companion, cleared) : companion;
  if (!seen.metadata.deletionTimestamp) await api.delete(path, seen);
}

/** Class and first family can't be changed, and a change of pool would put new ports on the old addresses for a moment. */
function mustBeRemade(companion: Service, { service, pool, addresses }: ForwardingSpec): boolean {
  const elsewhere = ingressOf(companion).some(({ ip = '' }) => !addresses.includes(ip));
  return (
    !isCompanion(companion) ||
    companion.spec.ipFamilies?.[0] !== service.spec.ipFamilies?.[0] ||
    (elsewhere && annotationOf(companion, HELPER_POOL) !== pool.name)
  );
}

function vips({ addresses }: ForwardingSpec): Ingress[] {
  return addresses.map((ip) => ({ ip, ipMode: 'VIP' }));
}

/** The companion, as a merge patch over `existing`. */
function wanted(exposure: ForwardingSpec, existing?: Service): { metadata: object; spec: object } {
  const { service, grants } = exposure;
  const { spec, metadata } = service;
  const targets = new Map(portsOf(service).map((port) => [portName(port), port.targetPort ?? port.port]));
  const { labels, annotations } = helperMetadata(exposure);
  return {
    metadata: {
      labels,
      annotations: { ...annotations, [SOURCE_RANGES]: null },
      ownerReferences: [{ apiVersion: 'v1', kind: 'Service', name: metadata.name, uid: metadata.uid }],
    },
    spec: {
      type: 'LoadBalancer',
      loadBalancerClass: COMPANION_CLASS,
      allocateLoadBalancerNodePorts: false,
      selector: exactly(spec.selector, existing?.spec.selector),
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
