// The observer's checks of host names. Like it, this imports nothing of portlease's.

const nameOf = ({ metadata }) => `${metadata.namespace}/${metadata.name}`;
const namespaceOf = (name) => name.split('/')[0];

export class NameObserver {
  /** By Service: the host of its Ingress, and the name that it shows. */
  routes = new Map();
  shown = new Map();

  /** By name: its holder in the record. */
  recorded = new Map();
  /** The names that were claimed, and not routed yet, when an old record was put back. The promises leave those out. */
  beingOpened = new Set();
  isPuttingBack = false;

  constructor(
    private fault,
    private counts,
  ) {}

  seeRecord(object) {
    const entries = JSON.parse(object?.data['names.v1.json'] ?? '[]').filter(({ heldUntil }) => !heldUntil);
    const recorded = new Map(entries.map(({ name, holder }) => [name, holder]));
    for (const [name, holder] of this.isPuttingBack ? this.recorded : []) {
      if (recorded.get(name) === holder) continue;
      this.counts.forgottenNames++;
      if (this.routes.get(holder) !== name) this.beingOpened.add(name);
    }
    this.recorded = recorded;
  }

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
      if (its === host && !this.beingOpened.has(host) && namespaceOf(other) !== namespaceOf(owner))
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
