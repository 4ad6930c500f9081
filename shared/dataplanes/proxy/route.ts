import ipaddr from 'ipaddr.js';

export interface Endpoint {
  host: string;
  port: number;
}

export interface Route {
  backend: Endpoint;
  /** Empty lets every client in. */
  sourceRanges: string[];
}

/** One bound port. */
export interface Listener {
  /** Applies to new clients, and cuts off those whom the new ranges exclude. */
  reroute(route: Route): void;
  /** Also ends its connections. */
  close(): Promise<void>;
}

export function gateFor({ sourceRanges }: Route): (address: string | undefined) => boolean {
  if (sourceRanges.length === 0) return () => true;
  const ranges = sourceRanges.filter((range) => ipaddr.isValidCIDR(range)).map((range) => ipaddr.parseCIDR(range));
  return (address) => {
    if (!address || !ipaddr.isValid(address)) return false;
    const client = ipaddr.process(address);
    return ranges.some(([network, bits]) => network.kind() === client.kind() && client.match(network, bits));
  };
}
