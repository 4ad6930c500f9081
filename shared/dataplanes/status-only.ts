import type { DataPlane } from './data-plane.js';

/** The cluster's network forwards whatever the status shows, so there is nothing to set up. */
export const statusOnly: DataPlane = {
  inspect: ({ addresses }) => ({ addresses }),
  expose: async ({ addresses }) => ({ addresses }),
  carries: () => false,
  withdraw: async () => {},
};
