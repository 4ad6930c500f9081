import { assignedUrls } from '../../features/host-names/annotations.js';
import { addressesShownFor, answeringPorts } from '../../shared/allocator/service-status.js';
import type { Api } from '../../shared/kube/api.js';
import type { Service } from '../../shared/kube/objects.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import type { Explanation } from '../../shared/messages/explanation.js';
import type { Finding } from '../../shared/messages/finding.js';
import type { LeaseState } from '../../shared/model/lease.js';
import type { Grant, Port } from '../../shared/model/ports.js';
import { outsideName, outsideOf, portName } from '../../shared/model/ports.js';
import type { Announced } from './announced.js';
import type { Answering } from './answering.js';
import { readBackends, withLastWarning } from './backends.js';
import type { EventView } from './events.js';
import { isUsersLoadBalancer } from './served-by.js';
import type { StalePods } from './stale-pods.js';

// This folder reads what a person wants to know about a Service. It prints nothing, so a command or a page only formats.

export interface ServiceView {
  /** A Service that is gone has a view for as long as the ledger has its ports. */
  service: ServiceKey;
  /** The other load balancer that serves it, if one does. */
  servedBy?: string;
  ports: PortView[];
  /** Why it has no ready pod, if it has none. */
  noReadyPod?: Explanation;
  announced?: Announced;
  findings: Finding[];
}

export interface PortView extends Port {
  outsidePort: number;
  /** Whether the Service's status has it. */
  shown: boolean;
  /** Where it answers, which may be more than the status shows. */
  addresses: string[];
  /** Where the ingress controller serves it too. */
  url?: string;
  pool?: string;
  /** That of its lease, if the view comes from the ledger. Each port of another load balancer is `foreign`. */
  state?: LeaseState;
  /** Why it has this outside port, in an `ExplainedView`. */
  why?: string;
}

/** The view of one Service, with all that is too costly to find out for every Service. */
export interface ExplainedView extends ServiceView {
  /** It tells only of portlease's part, so a Service with no ready pod may be served. */
  state: 'served' | 'pending' | 'waiting for a restart of its pods' | 'not served by portlease';
  pool?: string;
  dataPlane?: string;
  addresses: string[];
  events: EventView[];
}

/** Tells where each of a Service's ports answers. It parses the Service once, since a range may have thousands. */
export function portViewer(service: Service, answeringOn?: Answering): (grant: Grant) => PortView {
  const [answering, urls] = [answeringPorts(service), assignedUrls(service)];
  return (grant) => {
    const inStatus = addressesShownFor(service, outsideOf(grant), answering);
    return {
      port: grant.port,
      protocol: grant.protocol,
      outsidePort: grant.outside,
      shown: answering.has(outsideName(grant)),
      addresses: answeringOn?.(service, outsideOf(grant), inStatus) ?? inStatus,
      url: urls.get(portName(grant)),
    };
  };
}

export function stateOf(
  { isOurs, isServed }: { isOurs: boolean; isServed: boolean },
  stale: StalePods[],
): ExplainedView['state'] {
  if (!isOurs) return 'not served by portlease';
  if (!isServed) return 'pending';
  return stale.some(({ isDead }) => isDead) ? 'waiting for a restart of its pods' : 'served';
}

export async function noReadyPodOf(api: Api, service: Service): Promise<Explanation | undefined> {
  if (!isUsersLoadBalancer(service)) return undefined;
  const backends = (await readBackends(api, service.metadata.namespace, service))?.(service);
  return backends && (await withLastWarning(api, backends)).fault;
}
