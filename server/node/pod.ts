import { Api } from '../../shared/kube/api.js';
import { podCredentials } from '../../shared/kube/pod-credentials.js';
import { HttpTransport } from '../../shared/kube/transport.js';
import { keepHeapSmall } from '../memory.js';
import { runNode } from './node.js';

// The entry of the DaemonSet's own bundle. It runs on every node, so it leaves out the command line and kubeconfigs.
const credentials = podCredentials();
if (!credentials) throw new Error("this needs a pod's ServiceAccount: elsewhere, run portlease node");
keepHeapSmall();
void runNode(new Api(new HttpTransport(credentials)), process.env.NODE_NAME ?? '').then(() => process.exit());
