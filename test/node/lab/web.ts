import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { get as httpGet } from 'node:http';
import { get as httpsGet } from 'node:https';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import multicastDns from 'multicast-dns';
import { expect, onTestFinished } from 'vitest';
import { selfSigned } from '../../../server/certificate.js';
import { applyForTest, installTraefikClass, traefikService } from '../../support/ingress.js';
import { assigned, ingress, service } from '../../support/services.js';
import { CLIENT, NODE } from './lab.js';

/** Real Traefik as a pod, set up as k3s does it, until the test ends. Its Service holds 80 and 443. */
export async function startTraefik(k, annotations = undefined, moreFlags = []) {
  await installTraefikClass(k);
  await k.kubectl('-n kube-system create serviceaccount traefik');
  await k.kubectl('create clusterrolebinding traefik --clusterrole=cluster-admin --serviceaccount=kube-system:traefik');
  await deployTraefik(k, 'traefik', ['--providers.kubernetesCRD', ...moreFlags]);
  await k.create(traefikService(annotations));
  await expect.poll(async () => ingress(await k.get('kube-system/traefik'))[0]?.ip).toBe(NODE);
  if (assigned(await k.get('kube-system/traefik'))) await k.shows('kube-system/traefik', [80, 443]);
}

async function deployTraefik(k, name, moreFlags) {
  const flags = [
    '--global.checkNewVersion=false',
    '--entryPoints.web.address=:8000',
    '--entryPoints.websecure.address=:8443',
    '--entryPoints.websecure.http.tls=true',
    '--providers.providersThrottleDuration=200ms',
    `--providers.kubernetesIngress.ingressEndpoint.publishedService=kube-system/${name}`,
  ];
  // The program is 260 MB, which is too much to put in an image for each lab.
  await k.deploy(name, {
    namespace: 'kube-system',
    port: 8000,
    command: ['/traefik', ...flags, ...moreFlags],
    serviceAccountName: 'traefik',
    volumes: [{ name: 'program', hostPath: { path: process.env.TRAEFIK } }],
    volumeMounts: [{ name: 'program', mountPath: '/traefik', readOnly: true }],
  });
  onTestFinished(() => k.kubectl(`-n kube-system delete deployment ${name}`));
}

/** A second Traefik beside that one, for the IngressClass `external`. Its Service is `kube-system/external`. */
export async function startPublicTraefik(k) {
  const labels = { 'app.kubernetes.io/name': 'traefik', 'app.kubernetes.io/instance': 'external' };
  await applyForTest(k, {
    apiVersion: 'networking.k8s.io/v1',
    kind: 'IngressClass',
    metadata: { name: 'external', labels },
    spec: { controller: 'traefik.io/ingress-controller' },
  });
  await deployTraefik(k, 'external', ['--providers.kubernetesIngress.ingressClass=external']);
  const { metadata, spec, ...rest } = traefikService();
  await k.create({
    ...rest,
    metadata: { ...metadata, name: 'external', labels },
    spec: { ...spec, selector: { app: 'external' } },
  });
}

/** An app that answers HTTP and HTTPS with its name. Returns its Service as a chart would have it, and its certificate. */
export async function deployWebApp(k, name, namespace = 'default') {
  const pair = await selfSigned([`${name}.local`]);
  const script = `const answer = (_, response) => response.end('${name}');
    require('https').createServer(${JSON.stringify(pair)}, answer).listen(8443, () => require('http').createServer(answer).listen(8080))`;
  await k.deploy(name, { namespace, command: ['node', '-e', script] });
  onTestFinished(() => k.kubectl(`-n ${namespace} delete deployment ${name}`));
  const ports = [
    { name: 'http', port: 80, targetPort: 8080 },
    { name: 'https', port: 443, targetPort: 8443 },
  ];
  return { chart: service(name, ports, { namespace }), cert: pair.cert };
}

/** A multicast DNS client on the LAN, until the test ends. */
export function mdnsClient() {
  const mdns = multicastDns({ interface: CLIENT, bind: '0.0.0.0' });
  onTestFinished(() => mdns.destroy());
  const heard = [];
  const denied = [];
  mdns.on('response', ({ answers }) => {
    heard.push(...answers.filter(({ type }) => type === 'A'));
    denied.push(...answers.filter(({ type }) => type === 'NSEC'));
  });
  return {
    /** The types that the name is said to have, when it is asked for one that it lacks. */
    async typesOf(name, lacking) {
      const from = denied.length;
      mdns.query(name, lacking);
      await sleep(500);
      return denied.slice(from).find((record) => record.name === name)?.data.rrtypes;
    },
    /** Asks, and gives the addresses that have been heard so far. */
    heardOf(name) {
      mdns.query(name, 'A');
      return [...new Set(heard.flatMap((record) => (record.name === name ? record.data : [])))];
    },
    saidGoodbye: (name) => heard.some((record) => record.name === name && record.ttl === 0),
    /** All addresses that anyone answers with. A responder repeats itself at most once a second. */
    async resolve(name) {
      const from = heard.length;
      mdns.query(name, 'A');
      await sleep(1100);
      return [
        ...new Set(heard.slice(from).flatMap((record) => (record.name === name && record.ttl > 0 ? record.data : []))),
      ];
    },
  };
}

/** Asks a host for a name directly, as `dig -p 5353` does, from one of the client's own addresses. */
export async function askDirectly(host, name, from) {
  const socket = createSocket('udp4').bind(0, from);
  await once(socket, 'listening');
  const mdns = multicastDns({ socket, bind: false, multicast: false });
  mdns.query({ questions: [{ name, type: 'A' }] }, { address: host, port: 5353 });
  const [reply] = (await Promise.race([once(mdns, 'response'), sleep(1500)])) ?? [];
  mdns.destroy();
  return reply?.answers[0].data;
}

/** The body of a page. With `ca`, it is fetched over HTTPS and the certificate must be from that. */
export function page(address, name, ca = undefined, more = {}) {
  return new Promise((resolve) => {
    const options = {
      host: address,
      headers: { host: name },
      servername: name,
      ca,
      agent: false,
      timeout: 2000,
      ...more,
    };
    const request = (ca ? httpsGet : httpGet)(options, (response) => text(response).then(resolve, resolve));
    request.on('timeout', () => request.destroy()).on('error', ({ code }) => resolve(code));
  });
}

/** Real avahi, answering for `NAME.local` on a host of the lab. `inside` runs a command on that host. */
export async function startAvahi(k, name, inside = (...command) => command) {
  const config = k.file(
    `avahi-${name}.conf`,
    `[server]\nhost-name=${name}\nenable-dbus=no\nuse-ipv6=no\nallow-interfaces=br0,eth0\n`,
  );
  // It wants a user and a folder of its own.
  const users = k.file('avahi-passwd', 'root:x:0:0::/:/bin/sh\navahi:x:0:0::/:/bin/sh\n');
  const groups = k.file('avahi-group', 'root:x:0:\navahi:x:0:\n');
  const script = `mount -t tmpfs tmpfs /run; mount --bind ${users} /etc/passwd; mount --bind ${groups} /etc/group
    exec ${process.env.AVAHI} -f ${config} --no-drop-root --no-chroot --no-rlimits`;
  const avahi = k.start(inside('unshare', '--mount', 'sh', '-ec', script));
  await avahi.says(/startup complete/);
  return avahi;
}
