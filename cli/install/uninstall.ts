import { assignedUrls } from '../../features/host-names/annotations.js';
import type { OtherLoadBalancer } from '../../features/other-lbs/detection.js';
import { findOtherLoadBalancers } from '../../features/other-lbs/detection.js';
import { isKeptFromServiceLb } from '../../features/other-lbs/priority-class.js';
import { PAGE_SERVICE } from '../../features/page/index.js';
import { publicSideOf } from '../../features/sharing/mapping.js';
import { publicPortsOf } from '../../features/sharing/public-condition.js';
import { whereItAnswers } from '../../server/views/answering.js';
import { listLoadBalancers } from '../../shared/cluster/list-services.js';
import { listNodes } from '../../shared/cluster/network.js';
import { CONFIG_KEY, CONFIG_NAME } from '../../shared/config/source.js';
import type { ConfigMap, Service } from '../../shared/kube/objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import { keyOf } from '../../shared/kube/service.js';
import { runName, runsOf } from '../../shared/model/port-runs.js';
import { UsedPorts } from '../../shared/model/used-ports.js';
import type { Portlease } from '../../shared/portlease.js';
import { escapeInvisible } from '../../shared/util/errors.js';
import { baseObjects, pathOfObject } from '../installation/objects.js';
import { table } from '../io/output.js';
import { confirmed } from '../io/terminal.js';
import { competitionWarning, tunnelWarning } from './after-uninstall.js';
import { turningOn } from './other-load-balancer.js';
import { showsOurStatus, takeDown } from './take-down.js';

/** Returns whether it went ahead. */
export async function uninstall(
  cluster: Portlease,
  { yes, keepPorts = false }: { yes?: boolean; keepPorts?: boolean },
): Promise<boolean> {
  const { api, namespace } = cluster;
  const namespacePath = pathOf('Namespace', undefined, namespace);
  const madeNamespace = (await api.get(namespacePath))?.metadata.labels?.['app.kubernetes.io/name'] === 'portlease';
  const others = await printConsequences(cluster);
  console.log(
    keepPorts
      ? "This removes portlease. Its config, its ledger and the Services' annotations stay, for a later install."
      : `This removes portlease, its config and its ledger${madeNamespace ? `, and the namespace ${namespace} with all in it` : ''}.`,
  );
  if (!yes && !(await confirmed('Go ahead?'))) {
    console.error('Nothing was removed. Answer yes, or pass --yes.');
    return false;
  }

  await takeDown(cluster, keepPorts);
  const configPath = pathOf('ConfigMap', namespace, CONFIG_NAME);
  const paths = [
    pathOf('Service', namespace, PAGE_SERVICE),
    ...baseObjects(namespace).map(pathOfObject),
    ...(keepPorts ? [] : [configPath, ...(madeNamespace ? [namespacePath] : [])]),
  ];
  for (const path of paths) await api.delete(path);
  console.log('portlease is removed.');
  for (const other of others.filter(({ isRunning }) => !isRunning))
    console.log(`\n${other.name} is off. ${turningOn(other)}`);
  if (keepPorts) printConfig(await api.get(configPath));
  return true;
}

/** Says what will stop answering, and what stays behind. Returns the other load balancers. */
async function printConsequences(cluster: Portlease): Promise<OtherLoadBalancer[]> {
  const [leases, services, nodes, { scan, nodeReports }] = await Promise.all([
    cluster.ledger.read(),
    listLoadBalancers(cluster.api),
    listNodes(cluster.api),
    cluster.records.get(),
  ]);
  const others = await findOtherLoadBalancers(cluster.api, services);
  const rows = services
    .map((service) => [
      `  ${keyOf(service)}`,
      (showsOurStatus(service, leases) ? whereItAnswers(service) : addedWaysIn(service)).join(' '),
    ])
    .filter(([, ways]) => ways);
  console.log(
    rows.length > 0
      ? `These Services will stop answering on these ports:\n${table(rows)}`
      : 'No Service depends on portlease.',
  );
  // ServiceLB counts while it is off too, since the last lines tell how to turn it on.
  const hasServiceLb = others.some(({ product }) => product === 'ServiceLB');
  const isOurs = (service: Service): boolean => showsOurStatus(service, leases) || isKeptFromServiceLb(service);
  const usedPorts = new UsedPorts(scan, nodeReports.byNode, nodes);
  const competition = hasServiceLb ? competitionWarning(services, isOurs, usedPorts) : undefined;
  for (const warning of [competition, tunnelWarning(nodeReports)]) if (warning) console.log(`\n${warning}\n`);
  return others;
}

/** Another load balancer's Service loses only its name and its share. */
function addedWaysIn(service: Service): string[] {
  const { host, ports = [] } = publicPortsOf(service) ?? {};
  return [
    ...assignedUrls(service).values(),
    ...runsOf(ports.map(publicSideOf)).map((run) => `${host}:${runName(run)}`),
  ];
}

function printConfig(stored: ConfigMap | undefined): void {
  const text = stored?.data?.[CONFIG_KEY];
  if (text === undefined) console.error(`There is no ${CONFIG_NAME}. Install again with the config that you had.`);
  else
    console.log(
      `The ports stay the same as long as this config does:\n\n${escapeInvisible(text.replaceAll('\r', '').trimEnd())}`,
    );
}
