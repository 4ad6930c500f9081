import { isController, otherStatusWriter } from '../allocator/ownership.js';
import type { Api } from '../kube/api.js';
import { ignoring } from '../kube/api-error.js';
import type { DaemonSet, Deployment, KubeObject, Service } from '../kube/objects.js';
import { pathOf } from '../kube/paths.js';
import { flagValues, nodeArguments } from '../kube/proxy-mode.js';
import type { ServiceKey } from '../kube/service.js';
import { keyOf } from '../kube/service.js';

/** A load balancer other than portlease that serves, or served, Services with no class. */
export interface OtherLoadBalancer {
  product: 'ServiceLB' | 'MetalLB' | 'kube-vip' | 'Cilium' | 'unknown';
  name: string;
  /** Of one that is known only by a status, this can't be told. */
  isRunning: boolean;
  distribution?: 'k3s' | 'rke2';
  /** What writes the statuses, where that is a workload of the cluster. */
  controllers?: Workload[];
}

export interface Workload {
  kind: 'deployment' | 'daemonset';
  namespace: string;
  name: string;
  hasPods: boolean;
}

/** The chart's templates/_first-config.tpl looks for the same. */
export async function findOtherLoadBalancers(api: Api, services: Service[]): Promise<OtherLoadBalancer[]> {
  const summarize =
    (kind: Workload['kind']) =>
    ({ metadata: { namespace = '', name }, spec, status }: Deployment | DaemonSet): Workload => {
      const counts = [spec, status].map((each) => (each as { replicas?: number } | undefined)?.replicas);
      return { kind, namespace, name, hasPods: kind === 'daemonset' || counts.some(Boolean) };
    };
  const [servers, deployments, daemonSets] = await Promise.all([
    api.list(pathOf('Node'), {}, serverOf),
    api.list(pathOf('Deployment'), {}, summarize('deployment')),
    api.list(pathOf('DaemonSet'), {}, summarize('daemonset')),
  ]);
  const workloads = [...deployments, ...daemonSets];
  const known = [
    ...serviceLb(servers.flat(), daemonSets),
    ...byWorkloads('MetalLB', /metallb/, workloads),
    ...byWorkloads('kube-vip', /kube-vip-cloud-provider/, workloads),
  ];

  const writers = new Map<string, ServiceKey>();
  for (const service of services) {
    const writer = service.spec.loadBalancerClass ? undefined : otherStatusWriter(service);
    if (writer && isController(writer)) writers.set(writer, keyOf(service));
  }
  if ([...writers.keys()].some((writer) => writer.startsWith('cilium'))) known.push(await cilium(api));
  const isExplained = (writer: string): boolean =>
    known.some(
      ({ product, isRunning, distribution }) => product !== 'ServiceLB' || isRunning || writer === distribution,
    );
  const [writer, example] = [...writers].find(([each]) => !isExplained(each)) ?? [];
  return writer
    ? [...known, { product: 'unknown', name: `${writer} (it wrote the status of ${example})`, isRunning: true }]
    : known;
}

interface Server {
  distribution: 'k3s' | 'rke2';
  runsServiceLb: boolean;
}

/** ServiceLB is part of the server's own process. */
function serverOf(node: KubeObject): Server[] {
  const [k3s, rke2] = [nodeArguments(node, 'k3s'), nodeArguments(node, 'rke2')];
  const disabled = flagValues(k3s, '--disable').flatMap((value) => value.split(',').map((name) => name.trim()));
  if (k3s.includes('server')) return [{ distribution: 'k3s', runsServiceLb: !disabled.includes('servicelb') }];
  const isOn =
    rke2.some((arg) => arg.startsWith('--enable-servicelb')) &&
    flagValues(rke2, '--enable-servicelb').at(-1) !== 'false';
  return rke2.includes('server') ? [{ distribution: 'rke2', runsServiceLb: isOn }] : [];
}

function serviceLb(servers: Server[], daemonSets: Workload[]): OtherLoadBalancer[] {
  const hasPods = daemonSets.some(({ namespace, name }) => namespace === 'kube-system' && name.startsWith('svclb-'));
  const isRunning = hasPods || servers.some(({ runsServiceLb }) => runsServiceLb);
  const { distribution = 'k3s' } = servers[0] ?? {};
  const name = `${distribution === 'k3s' ? 'k3s' : 'RKE2'} ServiceLB`;
  return isRunning || servers.length > 0 ? [{ product: 'ServiceLB', name, isRunning, distribution }] : [];
}

/** Its DaemonSets only announce addresses, so they count only if it has no Deployment. */
function byWorkloads(product: 'MetalLB' | 'kube-vip', pattern: RegExp, all: Workload[]): OtherLoadBalancer[] {
  const own = all.filter(({ namespace, name }) => pattern.test(`${namespace}/${name}`));
  const deployments = own.filter(({ kind }) => kind === 'deployment');
  const controllers = deployments.length > 0 ? deployments : own;
  return own.length > 0
    ? [{ product, name: product, isRunning: controllers.some(({ hasPods }) => hasPods), controllers }]
    : [];
}

async function cilium(api: Api): Promise<OtherLoadBalancer> {
  const config = await api.get(pathOf('ConfigMap', 'kube-system', 'cilium-config')).catch(ignoring(403));
  return { product: 'Cilium', name: "Cilium's load balancer", isRunning: config?.data?.['enable-lb-ipam'] !== 'false' };
}

export function namesOf(others: OtherLoadBalancer[]): string {
  return others.map(({ name }) => name).join(' and ');
}
