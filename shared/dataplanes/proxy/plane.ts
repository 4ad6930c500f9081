import { isDeepStrictEqual } from 'node:util';
import PQueue from 'p-queue';
import { familyOf } from '../../allocator/addresses.js';
import type { Grant } from '../../allocator/ports.js';
import { outsideName } from '../../allocator/ports.js';
import type { Service } from '../../kube/service.js';
import { sourceRangesOf } from '../../kube/service.js';
import type { DataPlane, ForwardingSpec, ForwardingStatus, LeasedGrant } from '../data-plane.js';
import type { Endpoint, Listener, Route } from './route.js';
import { listenTcp } from './tcp.js';
import { listenUdp } from './udp.js';

/** Where the traffic for one of a Service's ports goes, when it came in on `address`. */
export type BackendOf = (service: Service, grant: Grant, address: string) => Endpoint;

const clusterIpBackend: BackendOf = ({ spec }, grant, address) => ({
  host: spec.clusterIPs?.find((ip) => familyOf(ip) === familyOf(address)) ?? spec.clusterIPs?.[0] ?? '',
  port: grant.port,
});

interface Wanted {
  key: string;
  grant: LeasedGrant;
  at: Endpoint;
  route: Route;
}

interface Open {
  holder: string;
  since: number;
  route: Route;
  listener: Listener;
}

const DENIALS: Record<string, string> = {
  EADDRINUSE: 'is in use on the host',
  EACCES: 'needs privileges that the agent lacks',
};

/** The `proxy` data plane: this process listens on the leased ports. */
export class ProxyPlane implements DataPlane {
  private readonly open = new Map<string, Open>();
  private readonly keysOf = new Map<string, Set<string>>();
  private readonly turns = new PQueue({ concurrency: 1 });

  constructor(private readonly backendOf: BackendOf = clusterIpBackend) {}

  inspect(exposure: ForwardingSpec): ForwardingStatus | undefined {
    const wanted = this.wanted(exposure);
    const right = wanted.every(({ key, route, grant }) => {
      const open = this.open.get(key);
      return open?.holder === exposure.holder && open.since === grant.since && isDeepStrictEqual(open.route, route);
    });
    return right && wanted.length === this.keysOf.get(exposure.holder)?.size
      ? { addresses: exposure.addresses }
      : undefined;
  }

  expose(exposure: ForwardingSpec): Promise<ForwardingStatus | 'again'> {
    return this.turns.add(async () => {
      const { holder } = exposure;
      const wanted = this.wanted(exposure);
      await this.closeAll(holder, new Set(wanted.map(({ key }) => key)));
      const denied = new Map<string, string>();
      const absent = new Set<string>();
      for (const each of wanted) {
        const open = this.open.get(each.key);
        if (open && open.holder !== holder && open.since > each.grant.since) return 'again';
        try {
          await this.listen(holder, each);
        } catch (error) {
          const { code = '' } = error as NodeJS.ErrnoException;
          const denial = DENIALS[code];
          if (denial) denied.set(outsideName(each.grant), denial);
          else if (code === 'EADDRNOTAVAIL' || code === 'EAFNOSUPPORT') absent.add(each.at.host);
          else throw error;
        }
      }
      const addresses = exposure.addresses.filter((address) => !absent.has(address));
      const problem = `the agent's host does not have ${[...absent].join(', ')}: name its own addresses in the pool`;
      return { addresses, denied, problem: addresses.length === 0 ? problem : undefined };
    });
  }

  carries(holder: string): boolean {
    return this.keysOf.has(holder);
  }

  withdraw(holder: string): Promise<void> {
    return this.turns.add(() => this.closeAll(holder));
  }

  holders(): string[] {
    return [...this.keysOf.keys()];
  }

  private wanted({ service, grants, addresses }: ForwardingSpec): Wanted[] {
    const sourceRanges = sourceRangesOf(service);
    return addresses.flatMap((host) =>
      grants.map((grant) => ({
        key: `${host} ${outsideName(grant)}`,
        grant,
        at: { host, port: grant.outside },
        route: { backend: this.backendOf(service, grant, host), sourceRanges },
      })),
    );
  }

  private async listen(holder: string, { key, grant, at, route }: Wanted): Promise<void> {
    const open = this.open.get(key);
    if (open?.holder === holder) {
      if (!isDeepStrictEqual(open.route, route)) open.listener.reroute(route);
      Object.assign(open, { route, since: grant.since });
      return;
    }
    // Another replica may free a port before this process hears of it, so the last holder may still be here.
    await this.close(key);
    // Under `dev` a backend is on this host, and to listen on its own port would be a loop.
    if (isDeepStrictEqual(at, route.backend)) throw Object.assign(new Error('loop'), { code: 'EADDRINUSE' });
    const listener = await (grant.protocol === 'UDP' ? listenUdp(at, route) : listenTcp(at, route));
    this.open.set(key, { holder, since: grant.since, route, listener });
    this.keysOf.set(holder, (this.keysOf.get(holder) ?? new Set<string>()).add(key));
  }

  private async closeAll(holder: string, except?: Set<string>): Promise<void> {
    for (const key of this.keysOf.get(holder) ?? []) if (!except?.has(key)) await this.close(key);
  }

  private async close(key: string): Promise<void> {
    const open = this.open.get(key);
    if (!open) return;
    this.open.delete(key);
    const keys = this.keysOf.get(open.holder);
    keys?.delete(key);
    if (keys?.size === 0) this.keysOf.delete(open.holder);
    await open.listener.close();
  }
}
