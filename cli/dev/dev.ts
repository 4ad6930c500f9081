import { NAME_HINT } from '../../features/host-names/advice.js';
import { packaged } from '../../server/package-root.js';
import { statusPorts } from '../../shared/allocator/service-status.js';
import { ASSIGNED_PORTS } from '../../shared/annotations/names.js';
import type { Api } from '../../shared/kube/api.js';
import { hasCode, ignoring } from '../../shared/kube/api-error.js';
import type { Service } from '../../shared/kube/objects.js';
import { pathOf, servicePath } from '../../shared/kube/paths.js';
import { annotationOf, keyOf, portsOf } from '../../shared/kube/service.js';
import type { Parts } from '../../shared/portlease.js';
import { InputError, printable } from '../../shared/util/errors.js';
import { shellWord } from '../../shared/util/shell.js';
import { aborted, pause, poll, stopSignal } from '../../shared/util/sleep.js';
import { heldPorts, listRows } from '../inspect/list.js';
import { isService, readManifests } from '../io/manifests.js';
import { table } from '../io/output.js';
import { addStandInPod, callBackend, LOOPBACK, startBackend } from './backends.js';
import { findBinaries } from './binaries.js';
import { ControlPlane } from './control-plane.js';
import { FunctionsHost } from './functions/host.js';
import { startReplica } from './replica.js';

interface DevOptions {
  filename?: string[];
  recursive?: boolean;
  functions?: boolean;
}

interface Demonstration {
  services: Service[];
  areExamples: boolean;
  kubectl?: string;
  /** With none, a replica runs in this process. */
  host?: FunctionsHost;
}

export async function dev({ filename, recursive, functions }: DevOptions): Promise<void> {
  const services = (await readManifests(filename ?? [packaged('examples')], filename ? recursive : false)).filter(
    isService,
  );
  if (services.length === 0)
    throw new InputError('these files hold no Service: pass one that does, or none for the examples');
  const binaries = await findBinaries(console.error);
  const stop = stopSignal();
  console.error('Starting etcd and kube-apiserver on 127.0.0.1...');
  const host = functions ? new FunctionsHost() : undefined;
  let plane: ControlPlane | undefined;
  try {
    plane = await ControlPlane.start(binaries, { ...(await host?.listen()), signal: stop });
    const demonstration = { services, areExamples: !filename, kubectl: binaries.kubectl, host };
    await Promise.race([demonstrate(plane, demonstration), aborted(stop)]);
  } catch (error) {
    // A terminal sends its Ctrl-C to etcd and the API server too.
    if (!stop.aborted) throw error;
  } finally {
    await host?.stop();
    await plane?.stop();
  }
}

async function demonstrate(
  plane: ControlPlane,
  { services, areExamples, kubectl, host }: Demonstration,
): Promise<never> {
  const { cluster, pagePort } = host
    ? { cluster: await host.start(plane, services), pagePort: undefined }
    : await startReplica(plane);
  const applied = await applyAll(cluster, services, areExamples);
  await host?.settled();
  console.log(`\n${table(listRows(await heldPorts(cluster, {})))}\n`);
  if (areExamples) console.log(`${table(await callEachPort(cluster, applied))}\n`);
  if (host) console.log(`${table(host.rows())}\n\nSample requests for them are in ${packaged('examples/events')}`);
  if (pagePort) console.log(`The page of what is here: http://${LOOPBACK}:${pagePort}\n`);
  console.log(`export KUBECONFIG=${shellWord(plane.kubeconfig)}`);
  console.log(kubectl ? `kubectl is at ${kubectl}` : 'kubectl was not found: install it to apply more Services');
  console.log('Running. Ctrl-C stops it and removes everything. In another terminal, try:\n');
  for (const words of thingsToTry(plane.kubeconfig, applied.at(-1), areExamples ? kubectl : undefined))
    console.log(`  ${words.map(shellWord).join(' ')}`);
  for (;;) {
    await pause(1000);
    plane.checkAlive();
  }
}

/** Returns those that are served. */
async function applyAll(
  cluster: Parts<'api' | 'services'>,
  services: Service[],
  areExamples: boolean,
): Promise<string[]> {
  const applied: string[] = [];
  // One at a time, so that the first in the list gets the first choice of what the host will give.
  for (const service of services) {
    if (areExamples) await startExample(cluster.api, service);
    const holder = await applyService(cluster.api, service);
    if (!holder || service.spec.type !== 'LoadBalancer') continue;
    if (await poll(5, async () => (await shownBy(cluster, holder)).length > 0, 25)) applied.push(holder);
    else console.error(`${holder} is pending: portlease explain says why`);
  }
  return applied;
}

/** Starts a backend for each port, and points the Service at it. */
async function startExample(api: Api, service: Service): Promise<void> {
  for (const port of portsOf(service))
    port.targetPort = await startBackend(service.metadata.name, port.protocol ?? 'TCP', Number(port.targetPort));
  await addStandInPod(api, service);
}

/** A row for each outside port, with what it answered. */
async function callEachPort(cluster: Parts<'services'>, holders: string[]): Promise<string[][]> {
  const rows: string[][] = [];
  for (const holder of holders) {
    for (const port of await shownBy(cluster, holder)) {
      const scheme = port.protocol === 'UDP' ? 'udp' : 'http';
      rows.push([`${scheme}://${LOOPBACK}:${port.port}`, `-> ${await callBackend(port)}`]);
    }
  }
  return rows;
}

/** With whole paths, so that they work in any folder with nothing installed or exported. */
function thingsToTry(kubeconfig: string, holder?: string, kubectl?: string): string[][] {
  const flag = `--kubeconfig=${kubeconfig}`;
  const portlease = [process.execPath, packaged('dist/portlease.cjs'), flag];
  return [
    ...(holder ? [[...portlease, 'explain', holder]] : []),
    ...(kubectl ? [[kubectl, flag, 'create', 'service', 'loadbalancer', 'wiki', '--tcp=8080:18081']] : []),
    [...portlease, 'list'],
  ];
}

async function shownBy(cluster: Parts<'services'>, holder: string): Promise<ReturnType<typeof statusPorts>> {
  const service = await cluster.services.get(holder);
  return service && annotationOf(service, ASSIGNED_PORTS) ? statusPorts(service) : [];
}

/** Returns its `namespace/name`, or prints why it was refused. */
async function applyService(api: Api, service: Service): Promise<string | undefined> {
  service.metadata.namespace ||= 'default';
  const { namespace, name } = service.metadata;
  try {
    await api.create(pathOf('Namespace'), { metadata: { name: namespace } }).catch(ignoring(409));
    // No ingress controller runs here, so hostNames would not help.
    const onWarning = (text: string): void =>
      console.log(`Warning: ${keyOf(service)}: ${printable(text.replace(NAME_HINT, ''))}`);
    const stored = name
      ? api.apply(servicePath(keyOf(service)), service, { onWarning })
      : api.create(pathOf('Service', namespace), service, { onWarning });
    return keyOf(await stored);
  } catch (error) {
    if (!hasCode(error, 400, 403, 422, 500)) throw error;
    console.error(`${keyOf(service)} was not applied: ${error.message}`);
    return undefined;
  }
}
