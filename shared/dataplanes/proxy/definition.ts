import { USERSPACE_FORWARDING } from '../capabilities.js';
import type { DataPlaneDefinition } from '../registry.js';

export const proxy: DataPlaneDefinition = {
  capabilities: { ...USERSPACE_FORWARDING, sourceRanges: true },
};
