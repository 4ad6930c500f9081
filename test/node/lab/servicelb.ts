import { isIPv4 } from 'node:net';
import PQueue from 'p-queue';
import { nodesWithReadyPods } from '../../../shared/addresses/shown-addresses.js';
import { listNodes } from '../../../shared/cluster/network.js';
import { listSlicesOf, serviceOfSlice } from '../../../shared/kube/endpoint-slices.js';
import { isReady } from '../../../shared/kube/objects.js';
import { pathOf } from '../../../shared/kube/paths.js';
import { keyOf } from '../../../shared/kube/service.js';
import { watch } from '../../../shared/kube/watch.js';

// A stand-in for k3s's ServiceLB, which can't be run in the lab. It imitates what that controller writes.
const FINALIZER = 'service.kubernetes.io/load-balancer-cleanup';
const PRIORITY = 'svccontroller.k3s.cattle.io/priorityclassname';
const ARGS = 'k3s.io/node-args';

const labelsOf = ({ metadata }) => ({
  'svccontroller.k3s.cattle.io/svcname': metadata.name,
  'svccontroller.k3s.cattle.io/svcnamespace': metadata.namespace,
});

const pathFor = ({ metadata }) =>
  pathOf('DaemonSet', 'kube-system', `svclb-${metadata.name}-${metadata.uid.slice(0, 8)}`);

function daemonSetFor(service) {
  const labels = labelsOf(service);
  const containers = service.spec.ports.map(({ port, protocol }) => ({
    name: `lb-${protocol.toLowerCase()}-${port}`,
    image: 'lab.invalid/forward:1',
    ports: [{ containerPort: port, hostPort: port, protocol }],
    securityContext: { capabilities: { add: ['NET_ADMIN'] } },
    env: Object.entries({
      SRC_PORT: port,
      SRC_RANGES: '0.0.0.0/0',
      DEST_PROTO: protocol,
      DEST_PORT: port,
      DEST_IPS: service.spec.clusterIP,
    }).map(([name, value]) => ({ name, value: `${value}` })),
  }));
  const spec = {
    containers,
    priorityClassName: service.metadata.annotations?.[PRIORITY] ?? 'system-node-critical',
    terminationGracePeriodSeconds: 1,
    securityContext: { sysctls: [{ name: 'net.ipv4.ip_forward', value: '1' }] },
  };
  return {
    apiVersion: 'apps/v1',
    kind: 'DaemonSet',
    metadata: { name: pathFor(service).split('/').at(-1), namespace: 'kube-system', labels },
    spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
  };
}

export class ServiceLb {
  /** The Services whose status it was not allowed to write. */
  refused = new Set();
  stopper = new AbortController();
  /** One thing at a time, as in its work queue. */
  queue = new PQueue({ concurrency: 1 });

  constructor(public k) {}

  async start() {
    const { k, stopper } = this;
    await k.kubectl(`annotate --overwrite nodes --all ${ARGS}=["server"]`);
    const follow = (path, handle) =>
      new Promise(
        (onStart) =>
          void watch(
            k.api,
            {
              path,
              onStart,
              onError: () => {},
              onEvent: (object, deleted) =>
                void this.queue.add(() => handle(object, deleted), { signal: stopper.signal }).catch(() => {}),
            },
            stopper.signal,
          ),
      );
    await Promise.all([
      follow(pathOf('Service'), (service) => this.serve(keyOf(service))),
      // It does this for a Service of any class, though it has pods only for those with none.
      follow(pathOf('EndpointSlice'), (slice) => this.writeStatus(serviceOfSlice(slice))),
      follow(
        pathOf('Pod', 'kube-system'),
        ({ metadata, status }) => status.podIP && this.writeStatus(this.ownerOf(metadata.labels)),
      ),
    ]);
  }

  ownerOf(labels) {
    return `${labels['svccontroller.k3s.cattle.io/svcnamespace']}/${labels['svccontroller.k3s.cattle.io/svcname']}`;
  }

  /** It applies a Service's DaemonSet again at each change of that Service. */
  async serve(key) {
    const { k } = this;
    const service = await k.get(key);
    if (!service || service.spec.loadBalancerClass) return;
    const { finalizers, deletionTimestamp } = service.metadata;
    if (service.spec.type === 'LoadBalancer' && !deletionTimestamp) {
      if (!finalizers) await k.edit(key, { metadata: { finalizers: [FINALIZER] } });
      await k.api.apply(pathFor(service), daemonSetFor(service));
    } else if (finalizers) {
      await k.api.delete(pathFor(service));
      await k.edit(key, { metadata: { finalizers: null } });
    }
  }

  /** From its own ready pods. If any of their nodes has an ExternalIP, it shows only those. */
  async writeStatus(key) {
    const { k } = this;
    const service = await k.get(key);
    if (service?.spec.type !== 'LoadBalancer') return;
    const pods = (await k.api.list(pathOf('Pod', 'kube-system'))).filter(
      (pod) => this.ownerOf(pod.metadata.labels) === key && isReady(pod),
    );
    const withPods =
      service.spec.externalTrafficPolicy === 'Local' && nodesWithReadyPods(await listSlicesOf(k.api, key));
    const nodes = (await listNodes(k.api)).filter(
      ({ name }) => pods.some(({ spec }) => spec.nodeName === name) && (!withPods || withPods.has(name)),
    );
    const external = nodes.flatMap(({ externalIPs }) => externalIPs);
    const addresses = (external.length > 0 ? external : nodes.flatMap(({ internalIPs }) => internalIPs)).filter(isIPv4);
    if (this.stopper.signal.aborted) return;
    await k
      .writeStatus(key, addresses.length > 0 ? addresses.map((ip) => ({ ip })) : null, 'k3s')
      .catch(({ code }) => code === 403 && this.refused.add(key));
  }

  /** As `--disable=servicelb` does: its DaemonSets go, and its statuses and finalizers stay. */
  async disable() {
    this.stopper.abort();
    await this.queue.onIdle();
    await this.k.kubectl(`annotate --overwrite nodes --all ${ARGS}=["server","--disable","servicelb"]`);
    await this.k.kubectl(
      '-n kube-system delete daemonsets -l svccontroller.k3s.cattle.io/svcname --cascade=foreground',
    );
  }

  async removeTraces() {
    await this.disable();
    await this.k.kubectl(`annotate nodes --all ${ARGS}-`);
    for (const service of await this.k.api.list(pathOf('Service'))) {
      if (service.metadata.finalizers) await this.k.edit(keyOf(service), { metadata: { finalizers: null } });
    }
  }
}
