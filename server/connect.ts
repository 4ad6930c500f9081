import { type Agent, Cluster } from '../shared/cluster.js';
import { Api } from '../shared/kube/api.js';
import { type ClusterChoice, loadCredentials } from '../shared/kube/credentials.js';
import { namespaceFromEnv } from '../shared/kube/paths.js';
import { createLog } from '../shared/log.js';

export function connect(choice: ClusterChoice, logLevel = 'warn', agent?: Agent): Cluster {
  return new Cluster(new Api(loadCredentials(choice)), namespaceFromEnv(), createLog(logLevel), agent);
}
