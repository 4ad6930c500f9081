import { isDeepStrictEqual } from 'node:util';
import PQueue from 'p-queue';
import type { DataPlane, ForwardingSpec, ForwardingStatus } from '../data-plane.js';
import { type Binding, type PortSpec, type RootlessKitClient, RootlessKitError, sameSpec } from './client.js';
import type { BindingRecord, RecordedBinding } from './record.js';

const STATIC = '';

function portOf({ parentPort, proto }: PortSpec): string {
  return `${parentPort}/${proto.toUpperCase()}`;
}

/** The `rootlesskit` data plane: each lease is a RootlessKit binding, straight to the ClusterIP. */
export class RootlessKitPlane implements DataPlane {
  private made: RecordedBinding[] = [];
  private live: Binding[] = [];
  private childPid?: number;
  private readonly vanished = new Set<string>();
  private readonly turns = new PQueue({ concurrency: 1 });

  constructor(
    private readonly client: RootlessKitClient,
    private readonly record: BindingRecord,
  ) {}

  async start(): Promise<void> {
    this.made = await this.record.load();
  }

  /** Reads the bindings afresh. `missing` are the holders that lack one, `vanished` those whose binding another removed. */
  poll(): Promise<{ missing: string[]; vanished: string[] }> {
    return this.turns.add(async () => {
      await this.look();
      const missing = this.made.filter((made) => made.holder !== STATIC && !this.bindingOf(made));
      const vanished = [...this.vanished].filter((holder) => holder !== STATIC);
      this.vanished.clear();
      return { missing: [...new Set(missing.map((made) => made.holder))], vanished };
    });
  }

  /** Gives the ports that RootlessKit would not bind, with the reasons. */
  keepStatic(ports: number[]): Promise<Map<string, string>> {
    return this.turns.add(async () => {
      // One that someone else has bound is theirs, and stays out of the record so that it is never removed.
      const ours = (port: number): boolean =>
        this.of(STATIC).some(({ spec }) => spec.parentPort === port) ||
        !this.live.some(({ spec }) => spec.parentPort === port && spec.proto.startsWith('tcp'));
      const wanted = ports
        .filter(ours)
        .map((port) => ({ holder: STATIC, since: 0, spec: { proto: 'tcp', parentPort: port, childPort: port } }));
      return this.bind(STATIC, wanted);
    });
  }

  inspect(exposure: ForwardingSpec): ForwardingStatus | undefined {
    const wanted = wantedFor(exposure);
    const right = isDeepStrictEqual(this.of(exposure.holder), wanted) && wanted.every((made) => this.bindingOf(made));
    return right ? { addresses: exposure.addresses } : undefined;
  }

  expose(exposure: ForwardingSpec): Promise<ForwardingStatus | 'again'> {
    return this.turns.add(async () => {
      const wanted = wantedFor(exposure);
      const outranked = this.made.some(
        (made) =>
          made.holder !== exposure.holder &&
          wanted.some((each) => portOf(each.spec) === portOf(made.spec) && each.since < made.since),
      );
      if (outranked) return 'again';
      await this.look();
      return { addresses: exposure.addresses, denied: await this.bind(exposure.holder, wanted) };
    });
  }

  carries(holder: string): boolean {
    return this.of(holder).length > 0;
  }

  async withdraw(holder: string): Promise<void> {
    await this.turns.add(async () => {
      await this.look();
      await this.bind(holder, []);
    });
  }

  holders(): string[] {
    return this.made.map((made) => made.holder).filter((holder) => holder !== STATIC);
  }

  /** Leaves `holder` with just these bindings. One that is there already is not touched, as that would cut its connections. */
  private async bind(holder: string, wanted: RecordedBinding[]): Promise<Map<string, string>> {
    const ports = new Set(wanted.map(({ spec }) => portOf(spec)));
    const replaced = (made: RecordedBinding): boolean => made.holder === holder || ports.has(portOf(made.spec));
    for (const made of this.made.filter(replaced)) {
      const binding = this.bindingOf(made);
      if (!binding || wanted.some(({ spec }) => sameSpec(spec, made.spec))) continue;
      await this.client.remove(binding);
      this.live = this.live.filter((each) => each !== binding);
    }
    const others = this.made.filter((made) => !replaced(made));
    if (!isDeepStrictEqual(this.made.filter(replaced), wanted)) {
      await this.record.save([...others, ...wanted]);
      this.made = [...others, ...wanted];
    }

    const denied = new Map<string, string>();
    for (const made of wanted.filter((each) => !this.bindingOf(each))) {
      try {
        this.live.push(await this.client.add(made.spec));
      } catch (error) {
        if (!(error instanceof RootlessKitError)) throw error;
        denied.set(portOf(made.spec), denialIn(error.message));
      }
    }
    return denied;
  }

  private async look(): Promise<void> {
    const had = this.made.filter((made) => this.bindingOf(made));
    const childPid = await this.client.childPid();
    this.live = await this.client.list();
    if (childPid === this.childPid) for (const made of had) if (!this.bindingOf(made)) this.vanished.add(made.holder);
    this.childPid = childPid;
  }

  private of(holder: string): RecordedBinding[] {
    return this.made.filter((made) => made.holder === holder);
  }

  private bindingOf(made: RecordedBinding): Binding | undefined {
    return this.live.find((binding) => sameSpec(binding.spec, made.spec));
  }
}

function wantedFor({ holder, service, grants }: ForwardingSpec): RecordedBinding[] {
  const childIP = service.spec.clusterIPs?.[0];
  return grants.map(({ port, protocol, outside, since }) => ({
    holder,
    since,
    spec: { proto: protocol.toLowerCase(), parentPort: outside, childIP, childPort: port },
  }));
}

function denialIn(message: string): string {
  if (message.includes('privileged port')) return 'is privileged: lower net.ipv4.ip_unprivileged_port_start';
  if (/already in use|conflict with ID/.test(message)) return 'is in use on the host';
  return `was declined by RootlessKit (${message})`;
}
