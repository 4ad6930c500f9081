import { familyOf } from '../allocator/addresses.js';
import type { Api } from '../kube/api.js';
import { hasCode } from '../kube/api-error.js';
import { contains } from '../kube/merge-patch.js';
import { pathOf } from '../kube/paths.js';
import { annotationOf, sourceRangesOf } from '../kube/service.js';
import {
  type DaemonSet,
  type DataPlane,
  type ForwardingSpec,
  type ForwardingStatus,
  type Helpers,
  helperMetadata,
  type NewHelper,
  type Pod,
} from './data-plane.js';
import { digest, HELPER_FOR, HELPER_LABEL, helperName } from './helpers.js';

const TEMPLATE_DIGEST = 'portlease.dev/template';
const NO_NODE = { 'portlease.dev/not-yet': 'true' };

/** The `svclb` data plane: a pod on each node takes the leased ports as host ports, and forwards to the ClusterIP. */
export class SvclbPlane implements DataPlane {
  constructor(
    private readonly api: Api,
    private readonly namespace: string,
  ) {}

  inspect(exposure: ForwardingSpec, { daemonSet, pods }: Helpers): ForwardingStatus | undefined {
    const wanted = daemonSetFor(exposure);
    const selectors = Object.keys(daemonSet?.spec.template.spec.nodeSelector ?? {});
    const right = contains(daemonSet, wanted) && selectors.length === Object.keys(exposure.pool.nodeSelector).length;
    return right ? this.forwarding(exposure, wanted, pods) : undefined;
  }

  async expose(exposure: ForwardingSpec, { daemonSet, pods }: Helpers): Promise<ForwardingStatus | NewHelper> {
    if (daemonSet) {
      const wanted = daemonSetFor(exposure);
      const metadata = { ...daemonSet.metadata, ...wanted.metadata, managedFields: undefined };
      await this.api.replace(pathOf('DaemonSet', this.namespace, metadata.name), { ...wanted, metadata });
      return this.forwarding(exposure, wanted, pods);
    }
    try {
      // It selects no node until the leases have been read again.
      const inert = daemonSetFor(exposure, NO_NODE);
      return { made: { daemonSet: await this.api.create<DaemonSet>(pathOf('DaemonSet', this.namespace), inert) } };
    } catch (error) {
      if (!hasCode(error, 400, 403, 422)) throw error;
      return { addresses: [], problem: `its DaemonSet was refused: ${error.message}` };
    }
  }

  carries(_holder: string, { daemonSet }: Helpers): boolean {
    return daemonSet !== undefined;
  }

  /** Its pods may outlive it by a second. The scheduler keeps the next holder's pod waiting until they are gone. */
  async withdraw(_holder: string, { daemonSet }: Helpers): Promise<void> {
    if (daemonSet) await this.api.delete(pathOf('DaemonSet', this.namespace, daemonSet.metadata.name), daemonSet);
  }

  private forwarding({ holder, nodes, addresses }: ForwardingSpec, wanted: DaemonSet, pods: Pod[]): ForwardingStatus {
    const template = wanted.spec.template.metadata.annotations?.[TEMPLATE_DIGEST];
    const ready = pods.filter(
      (pod) =>
        !pod.metadata.deletionTimestamp &&
        annotationOf(pod, TEMPLATE_DIGEST) === template &&
        pod.status?.conditions?.some(({ type, status }) => type === 'Ready' && status === 'True'),
    );
    const serving = nodes
      .filter((node) => ready.some((pod) => pod.spec.nodeName === node.name))
      .flatMap((node) => node.internalIPs)
      .filter((address) => addresses.includes(address));
    if (serving.length > 0) return { addresses: serving };
    if (pods.some((pod) => pod.status?.reason === 'SysctlForbidden')) {
      return {
        addresses: [],
        problem:
          "the kubelet forbids its pod's sysctls: add net.ipv4.ip_forward and net.ipv6.conf.all.forwarding to allowedUnsafeSysctls",
      };
    }
    const look = `kubectl -n ${this.namespace} describe daemonset ${helperName(holder)}`;
    return {
      addresses: [],
      starting: true,
      problem: `no forwarding pod is ready on the pool's nodes yet: see ${look}`,
    };
  }
}

function daemonSetFor(
  exposure: ForwardingSpec,
  nodeSelector: Record<string, string> = exposure.pool.nodeSelector,
): DaemonSet {
  const { holder, service, pool, grants } = exposure;
  const name = helperName(holder);
  const clusterIPs = service.spec.clusterIPs ?? [];
  const ranges = sourceRangesOf(service);
  const byFamily = (v4: string, v6: string): string[] => clusterIPs.map((ip) => (familyOf(ip) === 'IPv4' ? v4 : v6));
  const spec = {
    nodeSelector,
    automountServiceAccountToken: false,
    terminationGracePeriodSeconds: 1,
    securityContext: {
      sysctls: byFamily('net.ipv4.ip_forward', 'net.ipv6.conf.all.forwarding').map((name) => ({ name, value: '1' })),
    },
    tolerations: ['node-role.kubernetes.io/control-plane', 'node-role.kubernetes.io/master', 'CriticalAddonsOnly'].map(
      (key) => ({ key, operator: 'Exists' }),
    ),
    containers: grants.map(({ port, protocol, outside }) => ({
      name: `lb-${protocol.toLowerCase()}-${outside}`,
      image: pool.image,
      imagePullPolicy: 'IfNotPresent',
      ports: [{ containerPort: outside, hostPort: outside, protocol }],
      securityContext: { capabilities: { add: ['NET_ADMIN'] } },
      env: Object.entries({
        SRC_PORT: `${outside}`,
        SRC_RANGES: (ranges.length > 0 ? ranges : byFamily('0.0.0.0/0', '::/0')).join(','),
        DEST_PROTO: protocol,
        DEST_PORT: `${port}`,
        DEST_IPS: clusterIPs.join(','),
      }).map(([name, value]) => ({ name, value })),
    })),
  };
  const labels = { [HELPER_LABEL]: name };
  const annotations = { [HELPER_FOR]: holder, [TEMPLATE_DIGEST]: digest(JSON.stringify(spec), 12) };
  return {
    metadata: { name, ...helperMetadata(exposure) },
    spec: {
      selector: { matchLabels: labels },
      // Two pods can't share a host port, so the old one must go first.
      updateStrategy: { type: 'RollingUpdate', rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } },
      template: { metadata: { labels, annotations }, spec },
    },
  };
}
