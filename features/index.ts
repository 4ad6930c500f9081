import { useFeatures } from '../shared/feature.js';
import { kubeProxy } from './data-planes/kube-proxy/index.js';
import { proxy } from './data-planes/proxy/index.js';
import { rootlessKit } from './data-planes/rootlesskit/index.js';
import { statusOnly } from './data-planes/status-only/index.js';
import { svclb } from './data-planes/svclb/index.js';
import { keepsHostName } from './host-names/choose.js';
import { privateNamesBehind, publicHostsBehind } from './host-names/exposure.js';
import { hostNames } from './host-names/index.js';
import { mayHaveName } from './host-names/outputs/route-output.js';
import { otherLoadBalancers } from './other-lbs/index.js';
import { page } from './page/index.js';
import { publish } from './publish/index.js';
import { sharing } from './sharing/index.js';
import { usedPorts } from './used-ports/index.js';

// The features of this build, and the few functions by which they know of each other. An entry point imports this first.

useFeatures([
  kubeProxy,
  svclb,
  proxy,
  rootlessKit,
  statusOnly,
  usedPorts,
  otherLoadBalancers,
  page,
  // Each of the next three sees what those before it publish: the ConfigMap has the router's address and the URL.
  sharing({
    hasPrivateNames: (service, state) => privateNamesBehind(service, state).length > 0,
    publicHosts: publicHostsBehind,
  }),
  hostNames,
  publish({ mayHave: mayHaveName, keeps: keepsHostName }),
]);
