import type { Span } from '../../allocator/ports.js';
import type { ReadPorts } from '../../config/parse.js';
import { USERSPACE_FORWARDING } from '../capabilities.js';
import type { DataPlaneDefinition } from '../registry.js';

export interface RootlessKitSettings {
  /** TCP ports that stay bound to the same port inside. */
  staticPorts: Span[];
}

export function readRootlessKitSettings(readPorts: ReadPorts): RootlessKitSettings {
  return { staticPorts: readPorts('staticPorts') };
}

export const rootlessKit: DataPlaneDefinition = {
  // A user who is not root can't bind low ports. k3s's rootless mode adds the same offset.
  capabilities: { ...USERSPACE_FORWARDING, lowPortOffset: 10_000, takesAllAddresses: true },
  reservedPorts: ({ staticPorts }) => staticPorts,
};
