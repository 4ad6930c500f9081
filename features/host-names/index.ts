// Gives a web app a name, through the cluster's ingress controller or Gateway. See docs/internals/host-names.md.

import { GRANT_LIST, rulesFor, SHORT_VALUE } from '../../shared/annotations/limits.js';
import type { Core, Feature, RunningFeature } from '../../shared/feature.js';
import { ASSIGNED_URLS, EXTERNAL_DNS_HOSTNAMES, HOST } from './annotations.js';
import { hostNamesKeys } from './config.js';
import { localNamesRecord } from './mdns/node-record.js';
import { ROUTE_NAMES_RECORD } from './mdns/requests.js';
import { saveRouteNames } from './mdns/route-names.js';
import { mdnsRequest, routeNames } from './mdns/schemas.js';
import { hostNameProblems } from './problems.js';
import { namePublisher } from './publisher.js';
import { ROUTE_KINDS, resourceOf } from './routes/kinds.js';
import { RouteSource } from './routes/source.js';
import { NameWatcher } from './watcher.js';

export const hostNames: Feature = {
  poolKeys: hostNamesKeys,
  annotations: [
    { key: HOST, limit: 2 * SHORT_VALUE, writer: 'user', mayEarnWarning: true, forAnyService: true },
    { key: ASSIGNED_URLS, limit: GRANT_LIST, writer: 'publisher' },
    ...rulesFor('other', SHORT_VALUE, EXTERNAL_DNS_HOSTNAMES),
  ],
  schemas: { mdnsRequest, routeNames },
  nodeRecord: localNamesRecord,
  problems: hostNameProblems,
  publisher: namePublisher,
  triggers: [
    ...ROUTE_KINDS.map((of) => ({ group: of.path.split('/')[2] ?? '', kind: of.kind, resource: resourceOf(of) })),
    { group: 'gateway.networking.k8s.io', kind: 'Gateway', resource: 'gateways' },
    { group: 'cert-manager.io', kind: 'Certificate', resource: 'certificates' },
  ],
  start,
};

function start(core: Core): RunningFeature {
  const { api, services } = core;
  let watcher: NameWatcher | undefined;
  const routes = new RouteSource(api, services, (pools) => watcher?.follow(pools));
  return {
    readState: async (config, isPreview) => ({
      routing: await (isPreview ? routes.preview(config) : routes.get(config)),
      routeSource: routes,
    }),
    invalidate: () => routes.invalidate(),
    tasks: [{ name: ROUTE_NAMES_RECORD, run: (state, leases) => saveRouteNames(api, state, leases) }],
    watch(host) {
      watcher = new NameWatcher({ ...core, routes }, host);
      return watcher;
    },
  };
}
