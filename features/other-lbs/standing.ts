import { isForwarded, otherStatusWriter } from '../../shared/allocator/ownership.js';
import type { OwnershipState } from '../../shared/allocator/ownership-rule.js';
import { hasPodOnPort } from '../../shared/allocator/ownership-rule.js';
import type { Service } from '../../shared/kube/objects.js';
import { ingressOf, keyOf, portsOf } from '../../shared/kube/service.js';
import type { Lease, LeaseView } from '../../shared/model/lease.js';
import { grantIn } from '../../shared/model/lease.js';
import { portName } from '../../shared/model/ports.js';
import { isKeptFromServiceLb } from './priority-class.js';
import { isBlocked, takesLeasedPort } from './service-lb.js';

/** Beside ServiceLB, a Service stays with the one that serves it. An `open` one is for `chooseLoadBalancer` to settle. */
export function standingBesideServiceLb(
  service: Service,
  state: OwnershipState,
  leases: LeaseView,
): 'ours' | 'theirs' | 'open' {
  if (isKeptFromServiceLb(service)) return 'ours';
  const { uid } = service.metadata;
  const own = leases.of(keyOf(service));
  // `kubectl replace` has dropped the annotation while portlease was down, and ServiceLB may have moved in.
  if (own.some((lease) => lease.state === 'bound' && lease.uid === uid)) return 'ours';
  const isShown = ingressOf(service).length > 0;
  if (isShown && !otherStatusWriter(service, leases, state)) return 'ours';

  const ports = portsOf(service);
  const asked = new Set(ports.map(portName));
  const forAsked = own.filter((lease) => asked.has(portName(grantIn(lease))));
  // It was created again while portlease was down, and its clients still call 20000.
  const isMoved = (lease: Lease): boolean => isForwarded(lease) && lease.port !== lease.servicePort;
  if (!uid || forAsked.some(isMoved) || takesLeasedPort(service, state, leases)) return 'open';
  if (isShown) return 'theirs';
  if (ports.some((port) => isBlocked(service, port, state))) return 'open';

  // ServiceLB's status is empty while it starts or replaces a pod, and under `Local` while the app has none.
  const isNoted = own.some((lease) => lease.state === 'foreign' && lease.uid === uid);
  // Admission reserves its ports, except those of a namesake that was deleted while the request was under way.
  const left = new Set(forAsked.filter((lease) => ['reserved', 'foreign'].includes(lease.state)).map(portName));
  const wasLeftByAdmission = ports.every((port) => left.has(portName(port)));
  const hasPod = ports.some((port) => hasPodOnPort(service, port, state));
  return isNoted || wasLeftByAdmission || hasPod ? 'theirs' : 'open';
}
