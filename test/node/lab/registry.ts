import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { selfSigned } from '../../../server/certificate.js';
import { Running, succeed } from '../../support/processes.js';
import { CLIENT } from './lab.js';

const { LAB_DIR, REGISTRY, CRANE } = process.env;

export const REGISTRY_HOST = `${CLIENT}:5000`;
export const BASE = `${REGISTRY_HOST}/base/node:1`;

/** Debian's registry on the client host, under a certificate that the node trusts, and with a base image in it. */
export async function startRegistry(k) {
  const pair = await selfSigned([CLIENT]);
  const tls = { certificate: k.file('registry.crt', pair.cert), key: k.file('registry.key', pair.key) };
  const storage = { filesystem: { rootdirectory: join(LAB_DIR, 'registry') } };
  const config = k.file(
    'registry.json',
    JSON.stringify({ version: '0.1', storage, http: { addr: REGISTRY_HOST, tls } }),
  );
  const running = new Running([REGISTRY, 'serve', config]);
  await running.says(/listening on/);
  mkdirSync(join(LAB_DIR, 'registries', REGISTRY_HOST), { recursive: true });
  k.file(`registries/${REGISTRY_HOST}/ca.crt`, pair.cert);

  const env = { SSL_CERT_FILE: tls.certificate, NO_PROXY: '*' };
  const crane = async (...args) => (await succeed([CRANE, ...args], { env })).trim();
  const archive = join(LAB_DIR, 'base.tar');
  const containerd = ['ctr', '-a', join(LAB_DIR, 'node/containerd.sock'), '-n', 'k8s.io'];
  await succeed([...containerd, 'images', 'export', archive, 'lab.invalid/node:1']);
  const pushed = await crane('push', archive, `${BASE}-only-one`);
  // No image can be pulled here, so both have this machine's programs.
  const manifests = [];
  for (const architecture of ['amd64', 'arm64'])
    manifests.push(`--manifest=${await crane('mutate', pushed, `--set-platform=linux/${architecture}`)}`);
  await crane('index', 'append', `--tag=${BASE}`, ...manifests);
  return { running, env, crane };
}
