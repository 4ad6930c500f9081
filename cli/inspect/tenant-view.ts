import { mistakesIn } from '../../shared/admission/mistakes.js';
import { addressesShownFor } from '../../shared/allocator/service-status.js';
import { assignedTo } from '../../shared/annotations/assigned.js';
import { ASSIGNED_POOL } from '../../shared/annotations/names.js';
import { LOAD_BALANCERS } from '../../shared/cluster/list-services.js';
import type { Api } from '../../shared/kube/api.js';
import { ignoring } from '../../shared/kube/api-error.js';
import { pathOf, servicePath } from '../../shared/kube/paths.js';
import type { ServiceKey } from '../../shared/kube/service.js';
import { annotationOf, ingressOf, portsOf, splitKey, statusAddresses } from '../../shared/kube/service.js';
import { describePlacement } from '../../shared/messages/ports.js';
import { describeProblem } from '../../shared/messages/problems.js';
import { OUR_CLASS } from '../../shared/model/classes.js';
import { outsideOf, portName } from '../../shared/model/ports.js';
import { InputError } from '../../shared/util/errors.js';
import type { ServiceExplanation } from './explanation.js';
import { eventsOf, explainedPort } from './explanation.js';
import type { HeldPort } from './held-port.js';
import { stalePodsOf } from './stale-pods.js';

// For a user who may read one namespace and not the ledger. All of it comes from the Services and their Events.

const NO_LEDGER = "you may not read portlease's ledger";

export async function portsInNamespace(api: Api, namespace: string | undefined): Promise<HeldPort[]> {
  if (namespace === undefined) throw new InputError(`${NO_LEDGER}: pass -n with a namespace that you may read`);
  const services = await api.list(pathOf('Service', namespace), { query: LOAD_BALANCERS });
  console.error(`Warning: ${NO_LEDGER}, so this is what the Services of ${namespace} show.`);
  return services.flatMap((service) =>
    assignedTo(service).map((grant) => ({
      namespace,
      name: service.metadata.name,
      port: grant.port,
      protocol: grant.protocol,
      outsidePort: grant.outside,
      addresses: addressesShownFor(service, outsideOf(grant)),
      pool: annotationOf(service, ASSIGNED_POOL) ?? '',
      state: 'bound' as const,
    })),
  );
}

export async function explanationFromService(api: Api, key: ServiceKey): Promise<ServiceExplanation> {
  const service = await api.get(servicePath(key));
  if (!service) throw new InputError(`there is no Service ${key}: see portlease list -n ${splitKey(key).namespace}`);
  const recorded = await eventsOf(api, service);
  const moves = recorded.flatMap(({ reason, message }) => (reason === 'PortMoved' ? message.split('; ') : []));
  const ports = assignedTo(service).map((grant) => {
    const prefix = `${portName(grant)} is served on port ${grant.outside}: `;
    const reason = moves.findLast((move) => move.startsWith(prefix))?.slice(prefix.length);
    const otherwise = grant.outside === grant.port ? describePlacement({ code: 'own-number' }) : 'no Event says why';
    return explainedPort(service, grant, reason ? `when it was moved, ${reason}` : otherwise);
  });
  const served = ports.length > 0 && ports.length === portsOf(service).length && ports.every(({ shown }) => shown);
  const { type, loadBalancerClass = OUR_CLASS } = service.spec;
  const isOurs =
    type === 'LoadBalancer' && loadBalancerClass === OUR_CLASS && (ports.length > 0 || ingressOf(service).length === 0);
  const latest = recorded.findLast(({ reason }) => reason !== 'PortMoved');
  const configMap = await api
    .get(pathOf('ConfigMap', service.metadata.namespace, `${service.metadata.name}-outside`))
    .catch(ignoring(403));
  const stale = (await stalePodsOf(api, service, configMap).catch(ignoring(403))) ?? [];
  const ifServed = stale.some(({ isDead }) => isDead) ? 'waiting for a restart of its pods' : 'served';
  return {
    service: key,
    state: !isOurs ? 'not served by portlease' : served ? ifServed : 'pending',
    pool: annotationOf(service, ASSIGNED_POOL),
    addresses: statusAddresses(service),
    ports,
    notes: [
      ...stale.map(({ explanation }) => explanation.join(': ')),
      ...moves.filter((move) => move.includes('an Ingress')).slice(-1),
      ...mistakesIn(service, service).map(describeProblem),
      `${NO_LEDGER}, so this comes from the Service and its Events`,
    ],
    events: recorded.map((event) => ({ ...event, current: !served && event === latest })),
  };
}
