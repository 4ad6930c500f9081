import type { Api } from './api.js';
import { nodePortsOf, trimmed } from './list-services.js';
import type { Service } from './objects.js';
import { versionNumber } from './objects.js';
import { pathOf } from './paths.js';
import type { ServiceKey } from './service.js';
import { keyOf } from './service.js';

/** A deletion is remembered only so that a reply or an event that is already on its way can't undo it. */
const MAX_DELETIONS = 2000;

/** Every Service, as a watch and this process's own calls have shown it. It may be behind, so it never frees a port. */
export class ServiceCache {
  /** Whether a watch has filled it and keeps it current. */
  isLive = false;
  private readonly services = new Map<ServiceKey, Service>();
  private readonly deletedAt = new Map<ServiceKey, number>();

  constructor(private readonly api: Api) {}

  get(key: ServiceKey): Service | undefined {
    return this.services.get(key);
  }

  loadBalancers(): Service[] {
    return [...this.services.values()].filter(isLoadBalancer);
  }

  nodePorts(): Map<string, ServiceKey> {
    return new Map([...this.services.values()].flatMap(nodePortsOf));
  }

  /** Takes in one version of a Service, unless it has a later one. */
  note(service: Service, deleted: boolean): void {
    const key = keyOf(service);
    const version = versionNumber(service.metadata);
    const known = this.deletedAt.get(key) ?? versionNumber(this.services.get(key)?.metadata);
    if (version < known || (version === known && !deleted)) return;
    this.deletedAt.delete(key);
    if (!deleted) {
      this.services.set(key, trimmed(service));
      return;
    }
    this.services.delete(key);
    this.deletedAt.set(key, version);
    const [oldest] = this.deletedAt.keys();
    if (oldest && this.deletedAt.size > MAX_DELETIONS) this.deletedAt.delete(oldest);
  }

  /** Lists the Services, and corrects the cache by them. Returns the LoadBalancers among them. */
  async refresh(): Promise<Service[]> {
    const { services, deletedAt } = this;
    // The list is later than these, even if a restore of etcd has made its versions lower.
    const earlier = new Map(services);
    deletedAt.clear();
    const listed = await this.api.list(pathOf('Service'), {}, (service) => {
      const key = keyOf(service);
      const isSame = (): boolean => services.get(key)?.metadata.resourceVersion === service.metadata.resourceVersion;
      if (!isSame() && services.get(key) === earlier.get(key)) services.delete(key);
      earlier.delete(key);
      this.note(service, false);
      // The cache's own copy, so that a sweep does not hold each Service twice.
      return (isSame() && services.get(key)) || trimmed(service);
    });
    for (const [key, service] of earlier) if (services.get(key) === service) services.delete(key);
    return listed.filter(isLoadBalancer);
  }
}

function isLoadBalancer({ spec }: Service): boolean {
  return spec.type === 'LoadBalancer';
}
