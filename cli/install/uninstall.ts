import { createInterface } from 'node:readline';
import { statusPorts } from '../../shared/allocator/service-status.js';
import { assignedUrls } from '../../shared/annotations/host.js';
import { assignedRanges } from '../../shared/annotations/port-range.js';
import { listLoadBalancers } from '../../shared/cluster/list-services.js';
import { CONFIG_KEY, CONFIG_NAME } from '../../shared/config/source.js';
import type { ConfigMap } from '../../shared/kube/objects.js';
import { pathOf } from '../../shared/kube/paths.js';
import { keyOf, statusAddresses } from '../../shared/kube/service.js';
import { runName, runsOf } from '../../shared/model/port-runs.js';
import { outsideOf } from '../../shared/model/ports.js';
import type { Portlease } from '../../shared/portlease.js';
import { escapeInvisible } from '../../shared/util/errors.js';
import { baseObjects, pathOfObject } from '../installation/objects.js';
import { endpoint, table } from '../io/output.js';
import { showsOurStatus, takeDown } from './take-down.js';

/** Returns whether it went ahead. */
export async function uninstall(
  cluster: Portlease,
  { yes, keepPorts = false }: { yes?: boolean; keepPorts?: boolean },
): Promise<boolean> {
  const { api, namespace } = cluster;
  const namespacePath = pathOf('Namespace', undefined, namespace);
  const madeNamespace = (await api.get(namespacePath))?.metadata.labels?.['app.kubernetes.io/name'] === 'portlease';
  const leases = await cluster.ledger.read();
  const rows = (await listLoadBalancers(api))
    .filter((service) => showsOurStatus(service, leases))
    .map((service) => [
      `  ${keyOf(service)}`,
      statusAddresses(service)
        .flatMap((ip) =>
          runsOf([...statusPorts(service), ...assignedRanges(service).map(outsideOf)]).map((run) =>
            endpoint(ip, runName(run)),
          ),
        )
        .concat([...assignedUrls(service).values()])
        .join(' '),
    ]);
  console.log(
    rows.length > 0
      ? `These Services will stop answering on these ports:\n${table(rows)}`
      : 'No Service depends on portlease.',
  );
  console.log(
    keepPorts
      ? "This removes portlease. Its config, its ledger and the Services' annotations stay, for a later install."
      : `This removes portlease, its config and its ledger${madeNamespace ? `, and the namespace ${namespace} with all in it` : ''}.`,
  );
  if (!yes && !(await confirmed())) {
    console.error('Nothing was removed. Answer yes, or pass --yes.');
    return false;
  }

  await takeDown(cluster, keepPorts);
  const configPath = pathOf('ConfigMap', namespace, CONFIG_NAME);
  const paths = [
    ...baseObjects(namespace).map(pathOfObject),
    ...(keepPorts ? [] : [configPath, ...(madeNamespace ? [namespacePath] : [])]),
  ];
  for (const path of paths) await api.delete(path);
  console.log('portlease is removed.');
  if (keepPorts) printConfig(await api.get(configPath));
  return true;
}

function printConfig(stored: ConfigMap | undefined): void {
  const text = stored?.data?.[CONFIG_KEY];
  if (text === undefined) console.error(`There is no ${CONFIG_NAME}. Install again with the config that you had.`);
  else
    console.log(
      `The ports stay the same as long as this config does:\n\n${escapeInvisible(text.replaceAll('\r', '').trimEnd())}`,
    );
}

async function confirmed(): Promise<boolean> {
  process.stdout.write('Go ahead? [y/N] ');
  for await (const line of createInterface({ input: process.stdin })) return /^y(es)?$/i.test(line.trim());
  return false;
}
