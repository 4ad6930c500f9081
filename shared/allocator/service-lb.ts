import type { Service } from '../kube/objects.js';
import type { ServiceKey } from '../kube/service.js';
import { ingressOf, keyOf, portsOf } from '../kube/service.js';
import type { LeaseView } from '../model/lease.js';
import type { Config } from '../model/pool.js';
import type { PortUser } from '../model/port-user.js';
import type { Port } from '../model/ports.js';
import type { UsedPorts } from '../model/used-ports.js';
import type { Reads } from './cluster-state.js';

// The rules of `defaultClass: conflicts`, under which k3s's ServiceLB serves each Service whose ports are free.

/** Whether ServiceLB would serve it too, unless it is kept from that. */
export function isBesideServiceLb({ spec }: Service, { defaultClass }: Config): boolean {
  return defaultClass === 'conflicts' && !spec.loadBalancerClass;
}

/** The Service for which ServiceLB runs this pod, if it is one of its pods. */
export function serviceLbOwnerOf({ labels = {} }: PortUser): ServiceKey | undefined {
  const name = labels['svccontroller.k3s.cattle.io/svcname'];
  return name && `${labels['svccontroller.k3s.cattle.io/svcnamespace']}/${name}`;
}

/** The Services whose pods of ServiceLB have this host port. Its status does not tell, since `Local` can empty it. */
function withHostPort(port: Port, usedPorts: UsedPorts): ServiceKey[] {
  return usedPorts
    .at(port)
    .flatMap(({ user }) => (user.name?.startsWith('kube-system/') && !user.goneAt && serviceLbOwnerOf(user)) || []);
}

/** Whether ServiceLB has this port for a Service that shows no address. One that had it keeps it while its pod is replaced. */
export function serviceLbHas(service: Service, port: Port, usedPorts: UsedPorts, hadIt: boolean): boolean {
  const holders = withHostPort(port, usedPorts);
  return holders.includes(keyOf(service)) || (hadIt && holders.length === 0);
}

/** Whether it asks for a port that another Service has. ServiceLB's scheduling settles it between two of its own. */
export function asksForTakenPort(
  service: Service,
  { config, usedPorts }: Reads<'config' | 'usedPorts'>,
  leases: LeaseView,
): boolean {
  const key = keyOf(service);
  return portsOf(service).some((port) =>
    config.pools.some(({ name }) => {
      const lease = leases.at(name, port.port, port.protocol);
      if (!lease || lease.holder === key || lease.state === 'remembered') return false;
      const isServed = ingressOf(service).length > 0;
      if (lease.state === 'foreign') return !isServed && !withHostPort(port, usedPorts).includes(key);
      return lease.state === 'bound' || !isServed;
    }),
  );
}
