import { assignPorts } from './assign-ports.js';
import { checkConfig } from './check-config.js';
import type { Handler } from './http.js';
import { releaseOnDelete } from './release-on-delete.js';
import { statusSync } from './status-sync.js';
import { sweep } from './sweep.js';

/** By the name that is each one's Functions Framework target, and its route under `serve`. */
export const HANDLERS: Record<string, Handler> = {
  'assign-ports': assignPorts,
  'status-sync': statusSync,
  'release-on-delete': releaseOnDelete,
  sweep,
};

/** Those, and the config's webhook, which portlease can do without. */
export const ALL_HANDLERS: Record<string, Handler> = { ...HANDLERS, 'check-config': checkConfig };
