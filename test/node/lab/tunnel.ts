import { copyFileSync, existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { succeed } from '../../support/processes.js';
import { inNamespace } from './lab.js';

// The client host is the home's NAT. Beyond it are a VPS and a visitor, joined by a host that stands for the Internet.
// miniupnpd maps nothing on a documentation address, so these are others. They exist only in the lab's namespaces.
export const VPS = '192.0.3.10';
export const VISITOR = '192.0.5.2';
export const GATEWAY = '10.255.254.1';

export const shellOn = (host, script) => succeed(inNamespace(host, 'bash', '-ec', script));

export async function buildInternet() {
  const { LAB_NAME } = process.env;
  if (existsSync(`/run/netns/${LAB_NAME}-vps`)) return;
  for (const host of ['internet', 'vps', 'visitor']) await succeed(['ip', 'netns', 'add', `${LAB_NAME}-${host}`]);
  for (const [host, link, address] of [
    ['client', 'uplink', '192.0.4.2'],
    ['vps', 'eth0', VPS],
    ['visitor', 'eth0', VISITOR],
  ]) {
    const router = address.replace(/\d+$/, '1');
    await shellOn(
      'internet',
      `ip link add ${host} type veth peer name ${link} netns ${LAB_NAME}-${host}; ip addr add ${router}/24 dev ${host}; ip link set ${host} up`,
    );
    await shellOn(
      host,
      `ip link set lo up; ip addr add ${address}/24 dev ${link}; ip link set ${link} up; ip route add default via ${router}`,
    );
  }
  await shellOn('internet', 'sysctl -qw net.ipv4.ip_forward=1');
  await shellOn('vps', 'sysctl -qw net.ipv4.ip_forward=0');
  await shellOn(
    'client',
    `sysctl -qw net.ipv4.ip_forward=1; nft 'table ip home {
      chain out { type nat hook postrouting priority srcnat; oifname uplink masquerade random; }
      chain in { type filter hook forward priority filter; iifname uplink ct state != { established, related } drop; }
    }'`,
  );
}

/** Runs `portlease tunnel`, and gives `wg-quick` for each host's file. Each end that is up goes down with the test. */
export async function writeTunnel(k, endpoint = VPS) {
  const out = join(process.env.LAB_DIR, 'tunnel');
  const written = await k.cli(`tunnel --endpoint ${endpoint} --out ${out}`);
  expect(written.code, written.stderr).toBe(0);
  const hosts = k.file('hosts', `${VPS} vps.example.org\n`);
  // wireguard-go keeps all interfaces' sockets in one folder, so their names must differ.
  const nameOn = (host) => `wg-${host}.${process.pid % 10_000}`;
  const up = new Set();
  const wgQuick = async (host, verb) => {
    const file = join(process.env.LAB_DIR, `${nameOn(host)}.conf`);
    if (verb === 'up') copyFileSync(join(out, host === 'vps' ? 'vps.conf' : `node-${host}.conf`), file);
    const log = `${file}.log`;
    await shellOn(
      host,
      `mount --bind ${hosts} /etc/hosts; PATH=$PATH:${dirname(process.env.MINIUPNPD)} wg-quick ${verb} ${file} >${log} 2>&1 || { cat ${log}; exit 1; }`,
    );
    if (verb === 'up') up.add(host);
    else up.delete(host);
  };
  onTestFinished(() => Promise.all([...up].map((host) => wgQuick(host, 'down'))));
  return { wgQuick, nameOn };
}

/** The words of whoever answers a client on this host: its name, its host and the client that it sees. */
export async function callFrom(host, address, port, protocol = 'TCP') {
  const socket =
    protocol === 'UDP'
      ? `const s = require('dgram').createSocket('udp4'); s.connect(${port}, '${address}', () => s.send('hello'))`
      : `const s = require('net').connect(${port}, '${address}', () => setTimeout(end, 500, 'open'))`;
  const script = `${socket}; const end = (text) => { console.log(\`\${text}\`); process.exit() };
    s.on('data', end).on('message', end).on('error', () => end('closed')); setTimeout(end, 1500, 'closed')`;
  return (await succeed(inNamespace(host, process.execPath, '-e', script))).trim().split(' ');
}

export const answersVisitor = (name, port, protocol = 'TCP') =>
  expect
    .poll(async () => (await callFrom('visitor', VPS, port, protocol))[0], {
      message: `${port}/${protocol}`,
      timeout: 90_000,
      interval: 300,
    })
    .toBe(name);
