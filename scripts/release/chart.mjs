// The released chart, and install.yaml, which is what it renders.
import { parseAllDocuments, parseDocument, stringify } from 'yaml';
import { readFiles, renamed, writeArchive } from './archive.mjs';
import { call } from './tools.mjs';

const NAMESPACE = 'portlease-system';

/**
 * A clone's chart without its code, and with the image in its place.
 * @type {(file: string, image: import('./image.mjs').Image) => void}
 */
export function writeChart(file, image) {
  const all = renamed(readFiles(['deploy/chart']), (path) => path.replace('deploy/chart/', ''));
  const files = new Map([...all].filter(([path]) => !path.startsWith('charts/')));
  const [chart, values] = [parseDocument(`${files.get('Chart.yaml')}`), parseDocument(`${files.get('values.yaml')}`)];
  chart.delete('dependencies');
  values.setIn(['image', 'repository'], image.repository);
  files.set('Chart.yaml', `${chart}`).set('values.yaml', `${values}`).set('image.json', JSON.stringify(image));
  writeArchive(
    file,
    renamed(files, (path) => `portlease/${path}`),
  );
}

/**
 * Returns the chart's digest.
 * @type {(file: string, repository: string) => string | undefined}
 */
export function pushChart(file, repository) {
  // crane does the same by itself.
  const isLoopback = /^(localhost|127\.[\d.]+)[:/]/.test(repository);
  const { stdout, stderr } = call('helm', 'push', file, `oci://${repository}`, `--plain-http=${isLoopback}`);
  return /sha256:\w+/.exec(stdout + stderr)?.[0];
}

/**
 * It has no config, so portlease writes a first one that suits the cluster, and applying it again leaves that alone.
 * @type {(chart: string) => string}
 */
export function installYaml(chart) {
  const { stdout } = call('helm', 'template', 'portlease', chart, `--namespace=${NAMESPACE}`, '--kube-version=1.31.0');
  const objects = parseAllDocuments(stdout).flatMap((document) => document.toJS() ?? []);
  for (const { spec } of objects.filter(({ kind }) => kind === 'Deployment' || kind === 'DaemonSet')) {
    // A new installation gets one, and an upgrade keeps the number that it has.
    spec.replicas = undefined;
    // Without these, kubectl apply would leave the mounts of an installation that `portlease install` made.
    spec.template.spec.volumes = null;
    spec.template.spec.containers[0].volumeMounts = null;
  }
  const labels = { 'app.kubernetes.io/name': 'portlease', 'pod-security.kubernetes.io/enforce': 'privileged' };
  const namespace = { apiVersion: 'v1', kind: 'Namespace', metadata: { name: NAMESPACE, labels } };
  return [namespace, ...objects].map((object) => stringify(object, { lineWidth: 0 })).join('---\n');
}
