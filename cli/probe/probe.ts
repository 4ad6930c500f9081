// `portlease probe` follows the way from this machine to a Service's pods, and names the cause of the first hop that fails.

import PQueue from 'p-queue';
import { eventsOf } from '../../server/views/events.js';
import { ignoring } from '../../shared/kube/api-error.js';
import type { ClusterChoice } from '../../shared/kube/credentials.js';
import { loadCredentials } from '../../shared/kube/credentials.js';
import type { Service } from '../../shared/kube/objects.js';
import { keyOf } from '../../shared/kube/service.js';
import type { Finding } from '../../shared/messages/finding.js';
import { hasFailure } from '../../shared/messages/finding.js';
import type { Parts } from '../../shared/portlease.js';
import type { ListedName } from '../inspect/route-names.js';
import { readRouteNames } from '../inspect/route-names.js';
import type { Format } from '../io/output.js';
import { leaseHops, missingCertificateHops, missingNameHops, podHops, serverHops } from './cluster-hops.js';
import { connectHops } from './connect-hops.js';
import type { Subject } from './hop.js';
import { serviceNameHops } from './name-hops.js';
import { placesOf } from './places.js';
import { podListens, podListensOutside } from './port-forward.js';
import type { Probed } from './report.js';
import { report, showProgress } from './report.js';
import { routeNameHops } from './route-name-hops.js';
import { routerHops } from './router-hops.js';
import { Surroundings } from './surroundings.js';
import { serviceMeantBy, servicesIn, urlIn } from './target.js';
import { webHops } from './web-hops.js';

export interface ProbeOptions {
  namespace?: string;
  output: Format;
}

const SERVICES_AT_ONCE = 100;

/** Returns whether no hop failed. */
export async function probe(
  cluster: Parts<'api' | 'namespace' | 'records' | 'state'>,
  name: string | undefined,
  { namespace, output }: ProbeOptions,
  choice: ClusterChoice,
): Promise<boolean> {
  const { api } = cluster;
  const typed = name === undefined ? undefined : urlIn(name);
  const [routeNames, state] = await Promise.all([
    name && !typed ? [] : readRouteNames(cluster, namespace),
    cluster.state.get({ readOnly: true, evenIfBroken: true }).catch(ignoring(403)),
  ]);
  const ofAll = namespace === undefined ? 'cluster' : 'namespace';
  const around = new Surroundings(api, cluster.namespace, state, name === undefined ? ofAll : 'service');
  const meant = routeNames.filter((each) => each.name === typed?.hostname.replace(/\.$/, ''));
  if (meant.length > 0) return report(await probeRouteNames(meant, around), output, false);

  const credentials = loadCredentials(choice);
  const probeOne = async (service: Service): Promise<Probed> => ({
    service: keyOf(service),
    findings: await hopsOf({
      service,
      typed,
      around,
      backends: await around.backendsOf(service),
      events: async () => (await around.once(`Events ${keyOf(service)}`, () => eventsOf(api, service))) ?? [],
      podListens: (pod, port) => podListens(credentials, pod, port),
      podListensOutside: (pod, port) => podListensOutside(api, pod, port),
    }),
  });
  if (name !== undefined) return report([await probeOne(await serviceMeantBy(api, name, namespace))], output, false);

  const services = await servicesIn(api, namespace);
  let done = 0;
  showProgress(done, services.length);
  const results = await eachOf(services, (service) =>
    probeOne(service).finally(() => showProgress(++done, services.length)),
  );
  return report([...results, ...(await probeRouteNames(routeNames, around))], output, true);
}

function eachOf<T>(items: T[], probeOne: (item: T) => Promise<Probed>): Promise<Probed[]> {
  return new PQueue({ concurrency: SERVICES_AT_ONCE }).addAll(items.map((item) => () => probeOne(item)));
}

function probeRouteNames(names: ListedName[], around: Surroundings): Promise<Probed[]> {
  return eachOf(names, async (each) => ({ service: each.route, findings: await routeNameHops(each, around) }));
}

/** It stops at the first stage that fails, since the later ones would only fail for the same reason. */
async function hopsOf(subject: Subject): Promise<Finding[]> {
  let places = await placesOf(subject);
  let resolved = new Map<string, string>();
  const stages = [
    () => leaseHops(subject),
    () => serverHops(subject),
    () => podHops(subject),
    () => routerHops(subject),
    async () => {
      const { hops, addresses } = await serviceNameHops(subject, places);
      resolved = addresses;
      places = places.map((place) => ({ ...place, address: addresses.get(place.shown) ?? place.address }));
      return hops;
    },
    () => connectHops(subject, places),
    () => missingNameHops(subject),
    () => missingCertificateHops(subject),
    () => webHops(subject, resolved, places.find(({ routed }) => !routed)?.address),
  ];
  const hops: Finding[] = [];
  for (const stage of stages) if (!hasFailure(hops)) hops.push(...(await stage()));
  return hops;
}
