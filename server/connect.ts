import { type Agent, Cluster } from '../shared/cluster.js';
import type { ClusterChoice } from '../shared/kube/credentials.js';
import { connectApi } from '../shared/kube/credentials.js';
import { namespaceFromEnv } from '../shared/kube/paths.js';
import { createLog } from '../shared/log.js';

export function connect(choice: ClusterChoice, logLevel = 'warn', agent?: Agent): Cluster {
  return new Cluster(connectApi(choice), namespaceFromEnv(), createLog(logLevel), agent);
}
