import type { Span } from '../allocator/ports.js';
import type { ReadPorts, WrittenPool } from '../config/parse.js';
import type { Api } from '../kube/api.js';
import type { Capabilities } from './capabilities.js';
import type { DataPlane } from './data-plane.js';
import { kubeProxy } from './kube-proxy/definition.js';
import { proxy } from './proxy/definition.js';
import type { RootlessKitSettings } from './rootlesskit/definition.js';
import { readRootlessKitSettings, rootlessKit } from './rootlesskit/definition.js';
import { statusOnly } from './status-only.js';
import type { SvclbSettings } from './svclb.js';
import { readSvclbSettings, svclb } from './svclb.js';

export type DataPlaneName = WrittenPool['dataPlane'];

/** What is known of a data plane without running it. */
export interface DataPlaneDefinition {
  capabilities: Capabilities;
  /** Ports that it uses itself, and that are never leased. */
  reservedPorts?(settings: DataPlaneSettings): Span[];
  /** Left out by a data plane that only an agent can run. */
  connect?(api: Api, namespace: string): DataPlane;
}

export const DATA_PLANES: Record<DataPlaneName, DataPlaneDefinition> = {
  'kube-proxy': kubeProxy,
  svclb,
  proxy,
  rootlesskit: rootlessKit,
  'status-only': statusOnly,
};

/** The keys of a pool that only one data plane reads. */
export type DataPlaneSettings = SvclbSettings & RootlessKitSettings;

/** Every data plane's are read, so that a mistake shows before the pool is switched to it. */
export function readSettings(written: WrittenPool, readPorts: ReadPorts): DataPlaneSettings {
  return { ...readSvclbSettings(written), ...readRootlessKitSettings(readPorts) };
}
