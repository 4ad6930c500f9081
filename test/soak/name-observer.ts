// The observer's checks of host names. Like it, this imports nothing of portlease's.

const nameOf = ({ metadata }) => `${metadata.namespace}/${metadata.name}`;
const namespaceOf = (name) => name.split('/')[0];

export class NameObserver {
  /** By Service: the host of its Ingress, and the name that it shows. */
  routes = new Map();
  shown = new Map();

  constructor(
    private fault,
    private counts,
  ) {}

  seeIngress(object, gone) {
    this.note(this.routes, nameOf(object).replace(/-outside$/, ''), !gone && object.spec.rules[0].host, 'routed');
  }

  seeService(object, gone) {
    const url =
      !gone && object.spec.type === 'LoadBalancer' && object.metadata.annotations?.['portlease.dev/assigned-urls'];
    const host = url ? url.split('//').at(-1) : undefined;
    if (host && !this.shown.has(nameOf(object))) this.counts.named++;
    if (host && object.status?.loadBalancer?.ingress?.[0]?.hostname === host) this.counts.namesInStatus++;
    this.note(this.shown, nameOf(object), host, 'shown');
  }

  /** Within a namespace a name passes on at once, so there a stalled write may bring an old one back for a moment. */
  note(holders, owner, host, how) {
    if (!host) return void holders.delete(owner);
    holders.set(owner, host);
    for (const [other, its] of holders)
      if (its === host && namespaceOf(other) !== namespaceOf(owner))
        this.fault(`name ${how} twice`, `${host} for ${owner} and ${other}`);
  }

  /** `services` are the LoadBalancer Services, once portlease has nothing more to do. */
  checkSettled(services) {
    if (new Set(this.routes.values()).size < this.routes.size) this.fault('name routed twice', `${[...this.routes]}`);
    for (const owner of new Set([...this.routes.keys(), ...this.shown.keys()])) {
      const { metadata, spec } = services.get(owner)?.object ?? {};
      if (!spec || spec.loadBalancerSourceRanges || metadata.annotations?.['portlease.dev/host'] === 'false')
        this.fault('leaked route', owner);
      if (this.routes.get(owner) !== this.shown.get(owner)) this.fault('untrue name', owner);
    }
  }
}
