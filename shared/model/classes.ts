import type { Service } from '../kube/objects.js';

export const OUR_CLASS = 'portlease.dev/lb';
export const COMPANION_CLASS = 'portlease.dev/companion';

export function isCompanion(service: Service): boolean {
  return service.spec.loadBalancerClass === COMPANION_CLASS;
}
