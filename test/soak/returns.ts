// Checks that a Service which comes back gets the ports that it had. This imports nothing of portlease's.

const nameOf = ({ metadata }) => `${metadata.namespace}/${metadata.name}`;
const asksOf = ({ metadata, spec }) =>
  `${spec.ports.map(({ port, protocol }) => `${port}/${protocol}`)} ${['pin', 'prefer', 'port-range', 'pool'].map((key) => metadata.annotations?.[`portlease.dev/${key}`] ?? '').join('')}`;

export class Returns {
  /** By name: what a Service that is gone asked for and had, for as long as nobody else has touched those ports. */
  left = new Map();

  constructor(
    private fault,
    private counts,
  ) {}

  /** `promised` are the ports that it was showing. */
  see(object, gone, promised, version) {
    const [name, asks] = [nameOf(object), asksOf(object)];
    const isServed = !gone && object.spec.type === 'LoadBalancer';
    if (isServed && this.left.get(name)?.asks !== asks) this.left.delete(name);
    if (isServed || !promised) return;
    if (promised.size === object.spec.ports.length && asks.endsWith(' '))
      this.left.set(name, { asks, version, ports: new Map(promised) });
    else this.left.delete(name);
  }

  seeLease({ port, own, holder }, isPuttingBack) {
    if (isPuttingBack) this.left.clear();
    for (const [name, { ports }] of this.left)
      if ([...ports].some(([its, outside]) => outside === port && (holder !== name || own !== its)))
        this.left.delete(name);
  }

  /** `inherited` are the ports of a deleted Service that it replaces, each as its own port and the outside one. */
  check(object, promised, isUncontested, inherited) {
    const name = nameOf(object);
    const { ports, version } = this.left.get(name) ?? {};
    if (!ports || promised.size < ports.size) return;
    this.left.delete(name);
    if (![...ports.values()].every((port) => isUncontested(port, version))) return;
    const shifts = new Set(
      [...ports].map(([port, outside]) => Number.parseInt(outside, 10) - Number.parseInt(port, 10)),
    );
    if (shifts.size > 1) this.counts.returnedApart++;
    for (const [port, outside] of ports)
      if (promised.get(port) !== outside && !inherited.some((each) => `${each}` === `${port},${promised.get(port)}`))
        this.fault('not given back', `${port} of ${name} had ${outside}`);
  }
}
