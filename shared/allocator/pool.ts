import { inSpans, type Span } from './ports.js';

export type DataPlaneName = 'kube-proxy' | 'svclb' | 'proxy' | 'rootlesskit' | 'status-only';

export interface LabelSelector {
  matchLabels?: Record<string, string>;
  matchExpressions?: { key: string; operator: 'In' | 'NotIn' | 'Exists' | 'DoesNotExist'; values?: string[] }[];
}

export interface Pool {
  name: string;
  range: Span[];
  addresses: string[];
  addressesFor: Map<string, string[]>;
  dataPlane: DataPlaneName;
  ownPorts: boolean;
  onConflict: 'remap' | 'refuse';
  neverMove: Span[];
  /** Every port that is never leased: the built-in ones, the config's, and RootlessKit's static ports. */
  reserved: Span[];
  keepFor: Map<number, string>;
  rememberForMs: number;
  namespaces?: string[];
  namespaceSelector?: LabelSelector;
  serviceSelector?: LabelSelector;
  image: string;
  nodeSelector: Record<string, string>;
  staticPorts: number[];
}

export interface Config {
  defaultClass: boolean;
  takeOver: boolean;
  pools: Pool[];
}

export function poolNamed(config: Config, name: string | undefined): Pool | undefined {
  return config.pools.find((pool) => pool.name === name);
}

/** The outside port that a Service's port asks for first. */
export function ownNumber(pool: Pool, port: number): number {
  const shifted = pool.dataPlane === 'rootlesskit' && port <= 1024 && !inSpans(pool.neverMove, port);
  return shifted ? port + 10_000 : port;
}

/** Under `status-only` the cluster's network forwards the Service's own ports and no others. */
export function canRenumber(pool: Pool): boolean {
  return pool.dataPlane !== 'status-only';
}

export function matches(selector: LabelSelector | undefined, labels: Record<string, string> = {}): boolean {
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
