import type { V1LabelSelector } from '@kubernetes/client-node';
import type { Capabilities } from '../dataplanes/capabilities.js';
import type { DataPlaneName, DataPlaneSettings } from '../dataplanes/registry.js';
import type { ServiceKey } from '../kube/service.js';
import { splitKey } from '../kube/service.js';
import { inSpans, parseSpans, type Span } from './ports.js';

/** SSH, etcd, the API server, and the kubelet's and control plane's own ports. */
export const ALWAYS_RESERVED = parseSpans('22,2379-2380,6443,10248-10260');

export interface Pool {
  name: string;
  range: Span[];
  addresses: string[];
  addressesFor: Map<string, string[]>;
  publicAddresses: string[];
  ipFamily?: 'IPv4' | 'IPv6';
  dataPlane: DataPlaneName;
  capabilities: Capabilities;
  settings: DataPlaneSettings;
  ownPorts: boolean;
  onConflict: 'remap' | 'refuse';
  neverMove: Span[];
  /** Every port that is never leased: the built-in ones, the config's, and the data plane's. */
  reserved: Span[];
  /** Ports that may be leased even if they are reserved by default or the node uses them. */
  unreserved: Span[];
  /** By port: `namespace/name`, or `namespace/*`. */
  keepFor: Map<number, string>;
  /** By namespace, the ports that `keepFor` keeps for all of it. */
  namespaceRanges: Map<string, Span[]>;
  rememberForMs: number;
  holdForMs: number;
  maxPortsPerNamespace?: number;
  namespaces?: string[];
  namespaceSelector?: V1LabelSelector;
  serviceSelector?: V1LabelSelector;
  nodeSelector: Record<string, string>;
  srvDomains: string[];
  router?: { namespaces: string[]; gateway?: string; hostname?: string };
}

export interface Config {
  defaultClass: boolean;
  takeOver: boolean;
  pools: Pool[];
}

export function poolNamed(config: Config, name: string | undefined): Pool | undefined {
  return config.pools.find((pool) => pool.name === name);
}

/** Whether `keepFor` keeps this port for this Service or its namespace. */
export function isKeptFor(pool: Pool, port: number, holder: ServiceKey): boolean {
  const keptFor = pool.keepFor.get(port);
  return keptFor !== undefined && (keptFor === holder || keptFor === `${splitKey(holder).namespace}/*`);
}

/** The outside port that a Service's port asks for first. */
export function ownNumber(pool: Pool, port: number): number {
  return port <= 1024 && !inSpans(pool.neverMove, port) ? port + pool.capabilities.lowPortOffset : port;
}

/** Where ports can move, `Proxy` keeps kube-proxy from forwarding the Service's own ports as well. */
export function ipModeOf(pool: Pool): 'Proxy' | 'VIP' {
  return pool.capabilities.movesPorts ? 'Proxy' : 'VIP';
}

export function matches(selector: V1LabelSelector | undefined, labels: Record<string, string> = {}): boolean {
  const { matchLabels = {}, matchExpressions = [] } = selector ?? {};
  const label = (key: string): string | undefined => (Object.hasOwn(labels, key) ? labels[key] : undefined);
  return (
    Object.entries(matchLabels).every(([key, value]) => label(key) === value) &&
    matchExpressions.every(({ key, operator, values = [] }) => {
      const value = label(key);
      if (operator === 'Exists' || operator === 'DoesNotExist')
        return (value !== undefined) === (operator === 'Exists');
      return (value !== undefined && values.includes(value)) === (operator === 'In');
    })
  );
}
