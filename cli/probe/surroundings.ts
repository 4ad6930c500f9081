import type { IngressController } from '../../features/host-names/host-name.js';
import type { Backends } from '../../server/views/backends.js';
import { faultOfPod, readBackends, withLastWarning } from '../../server/views/backends.js';
import type { Call, Peer } from '../../server/views/network-policies.js';
import { listNetworkPolicies, policiesDenying } from '../../server/views/network-policies.js';
import type { ClusterState } from '../../shared/allocator/cluster-state.js';
import type { Api } from '../../shared/kube/api.js';
import { ignoring } from '../../shared/kube/api-error.js';
import type { Pod, Service } from '../../shared/kube/objects.js';
import { pathOf, servicePath } from '../../shared/kube/paths.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import { keyOf } from '../../shared/kube/service.js';
import type { Explanation } from '../../shared/messages/explanation.js';
import type { Pool } from '../../shared/model/pool.js';
import { NODE_DAEMONSET } from '../../shared/records/used-ports.js';

/** What lies around the probed Services, and may be why one fails. A part that the user may not read is missing. */
export class Surroundings {
  private readonly reads = new Map<string, Promise<unknown>>();

  constructor(
    readonly api: Api,
    private readonly ownNamespace: string,
    readonly state: ClusterState | undefined,
    /** What is probed. The pods are listed once for all of it. */
    private readonly scope: 'cluster' | 'namespace' | 'service',
  ) {}

  /** Reads each thing only when a hop asks for it, and once for all Services. */
  once<T>(name: string, read: () => Promise<T>): Promise<T | undefined> {
    if (!this.reads.has(name)) this.reads.set(name, read().catch(ignoring(403, 404)));
    return this.reads.get(name) as Promise<T | undefined>;
  }

  async backendsOf(service: Service): Promise<Backends | undefined> {
    const namespace = this.scope === 'cluster' ? undefined : service.metadata.namespace;
    const only = this.scope === 'service' ? service : undefined;
    const read = (): ReturnType<typeof readBackends> => readBackends(this.api, namespace, only);
    const backends = (await this.once(`pods ${only ? keyOf(only) : namespace}`, read))?.(service);
    return backends && withLastWarning(this.api, backends);
  }

  async backendsOfKey(key: ServiceKey): Promise<Backends | undefined> {
    const service = await this.once(`Service ${key}`, () => this.api.get(servicePath(key)));
    return service && this.backendsOf(service);
  }

  /** The controller that routes a name, by the pool whose domain fits it best. */
  controllerFor(name: string, preferredPool?: string): { pool: Pool; controller: IngressController } | undefined {
    const rank = (pool: Pool): number => (pool.name === preferredPool ? 999 : (pool.hostNames?.domain.length ?? 0));
    const [pool] = (this.state?.config.pools ?? [])
      .filter(({ hostNames }) => hostNames && name.endsWith(`.${hostNames.domain}`))
      .sort((a, b) => rank(b) - rank(a));
    const controller = pool && this.state?.routing?.controllers.get(pool.name);
    return pool && controller && !('code' in controller) ? { pool, controller } : undefined;
  }

  async whyControllerIsDown(controller: IngressController | undefined): Promise<Explanation | undefined> {
    const key = controller?.services[0]?.key;
    const [cause, remedy = ''] = (key ? await this.backendsOfKey(key) : undefined)?.fault ?? [];
    return cause ? [`the ingress controller ${key} has no ready pod: ${cause}`, remedy] : undefined;
  }

  /** Nothing is said of a portlease that runs outside the cluster. */
  async whyServerIsDown(): Promise<Explanation | undefined> {
    const [cause, remedy = ''] = (await this.ownPods('Deployment', 'portlease'))?.fault ?? [];
    return cause ? [`portlease has no ready pod: ${cause}`, remedy] : undefined;
  }

  async whyNodePodIsDown(): Promise<Explanation | undefined> {
    const { pods, ready = [] } = (await this.ownPods('DaemonSet', NODE_DAEMONSET)) ?? {};
    if (pods?.length === 0)
      return ['portlease node has no pod', `see kubectl -n ${this.ownNamespace} describe daemonset ${NODE_DAEMONSET}`];
    const pod = pods?.find((each) => !ready.includes(each));
    if (!pod) return undefined;
    const [cause, remedy] = faultOfPod(pod);
    return [`portlease node has no ready pod${pod.spec?.nodeName ? ` on ${pod.spec.nodeName}` : ''}: ${cause}`, remedy];
  }

  /** Why a call to a pod's port would be denied, from another pod or from an address outside. */
  async deniedByPolicy(
    from: Pod | string | undefined,
    to: Pod,
    port: Omit<Call, 'from' | 'to'>,
  ): Promise<string | undefined> {
    const caller = typeof from === 'object' ? await this.peerOf(from) : { address: from };
    const call = { ...port, from: caller, to: await this.peerOf(to) };
    const namespaces = new Set([to, caller.pod].flatMap((pod) => pod?.metadata.namespace ?? []));
    const lists = await Promise.all(
      [...namespaces].map((each) => this.once(`policies ${each}`, () => listNetworkPolicies(this.api, each))),
    );
    const names = policiesDenying(
      call,
      lists.flatMap((policies) => policies ?? []),
    );
    return names.length > 0 ? `the NetworkPolicy ${names.join(' and ')}` : undefined;
  }

  private async peerOf(pod: Pod): Promise<Peer> {
    const { namespace = '' } = pod.metadata;
    const found = await this.once(`Namespace ${namespace}`, () =>
      this.api.get(pathOf('Namespace', undefined, namespace)),
    );
    const namespaceLabels = found?.metadata.labels ?? { 'kubernetes.io/metadata.name': namespace };
    return { pod, address: pod.status?.podIP, namespaceLabels };
  }

  private ownPods(kind: 'Deployment' | 'DaemonSet', name: string): Promise<Backends | undefined> {
    return this.once(`${kind} ${name}`, async () => {
      const workload = await this.api.get(pathOf(kind, this.ownNamespace, name));
      const selector = workload?.spec?.selector.matchLabels;
      return workload && this.backendsOf({ metadata: workload.metadata, spec: { selector } });
    });
  }
}
