import '../features/index.js';
import type { ConnectOptions } from '../shared/kube/credentials.js';
import { connectApi } from '../shared/kube/credentials.js';
import { namespaceFromEnv } from '../shared/kube/paths.js';
import type { Agent } from '../shared/portlease.js';
import { Portlease } from '../shared/portlease.js';
import { createLog } from '../shared/util/log.js';

export function connect(options: ConnectOptions, logLevel = 'warn', agent?: Agent): Portlease {
  return new Portlease(connectApi(options), namespaceFromEnv(), createLog(logLevel), agent);
}
