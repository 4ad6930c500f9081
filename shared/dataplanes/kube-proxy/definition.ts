import type { Api } from '../../kube/api.js';
import { listSlices, listSlicesOf } from '../../kube/endpoint-slices.js';
import type { Service } from '../../kube/objects.js';
import { servicePath } from '../../kube/paths.js';
import type { ServiceKey } from '../../kube/service.js';
import { isCompanion, keyOf, splitKey } from '../../kube/service.js';
import { KERNEL_FORWARDING } from '../capabilities.js';
import type { DataPlane, Forwarder, Inventory } from '../data-plane.js';
import { helperName, inventoryOf, ownerOfHelper } from '../helpers.js';
import type { DataPlaneDefinition } from '../registry.js';
import { CompanionForwarder } from './companion.js';
import { hasCopiedEndpoints } from './endpoints.js';

/** A second Service, the companion, has the leased ports and the pool's address as a VIP. */
export const kubeProxy: DataPlaneDefinition = {
  capabilities: { ...KERNEL_FORWARDING, samePort: true },
  connect: (api, ownNamespace) => new KubeProxyPlane(api, ownNamespace),
};

class KubeProxyPlane implements DataPlane {
  readonly name = 'kube-proxy';

  constructor(
    private readonly api: Api,
    private readonly ownNamespace: string,
  ) {}

  async read(key: ServiceKey): Promise<Forwarder> {
    const { api } = this;
    const found = await Promise.all(this.placesOf(key).map((place) => api.get(servicePath(place))));
    const companions = found.filter((companion) => companion !== undefined);
    const needed = this.slicesNeeded(key, companions);
    const slices = new Map(
      await Promise.all(needed.map(async (each) => [each, await listSlicesOf(api, each)] as const)),
    );
    return new CompanionForwarder(api, this.ownNamespace, companions, slices);
  }

  async list(loadBalancers: Service[]): Promise<Inventory> {
    const companions = loadBalancers.filter(isCompanion);
    const needed = companions.flatMap((companion) => {
      const key = ownerOfHelper(companion);
      return key ? this.slicesNeeded(key, [companion]) : [];
    });
    const slices = await listSlices(this.api, new Set(needed));
    return inventoryOf(
      companions,
      (key) => this.placesOf(key),
      (found) => new CompanionForwarder(this.api, this.ownNamespace, found, slices),
    );
  }

  /** A companion counts only beside its Service or in portlease's namespace. */
  private placesOf(key: ServiceKey): ServiceKey[] {
    return [...new Set([splitKey(key).namespace, this.ownNamespace])].map(
      (namespace) => `${namespace}/${helperName(key)}`,
    );
  }

  private slicesNeeded(key: ServiceKey, companions: Service[]): ServiceKey[] {
    const copying = companions.find((companion) => hasCopiedEndpoints(companion, this.ownNamespace));
    return copying ? [key, keyOf(copying)] : [];
  }
}
