import { existsSync } from 'node:fs';
import { expect, onTestFinished } from 'vitest';
import { succeed } from '../../support/processes.js';
import { LAN } from './lab.js';
import { callFrom } from './tunnel.js';

/** What the router reports as its WAN address. miniupnpd maps nothing on a documentation address. Nothing is sent to it. */
export const REPORTED_WAN = '192.0.3.1';
export const WAN = '198.51.100.1';
export const UPNP_PORT = 5000;

const REMOVE_RULES = 'table inet filter; delete table inet filter';

const shell = (script) => succeed(['sh', '-ec', script]);

/** Makes the client host a home router that speaks this protocol first, with no mappings. `undefined` only stops it. */
export async function restartRouter(k, via, { alsoUpnp = false, behindNat = false } = {}) {
  await k.router?.stop();
  const wan = `${process.env.LAB_NAME}-wan`;
  if (!existsSync(`/run/netns/${wan}`)) {
    await shell(`ip netns add ${wan}; ip link add wan type veth peer name eth0 netns ${wan}
      ip addr add ${WAN}/24 dev wan; ip link set wan up; sysctl -qw net.ipv4.ip_forward=1
      ip link add cgnat type bridge; ip addr add 100.64.0.2/24 dev cgnat; ip link set cgnat up
      ip -n ${wan} addr add 198.51.100.2/24 dev eth0; ip -n ${wan} link set eth0 up`);
  }
  // miniupnpd has one switch for PCP and NAT-PMP, so PCP is dropped by the version in its first byte.
  const rules = `${REMOVE_RULES}
    table inet filter {
      chain miniupnpd {}
      chain prerouting_miniupnpd {}
      chain postrouting_miniupnpd {}
      chain input { type filter hook input priority 0; ${via === 'NAT-PMP' ? 'udp dport 5351 @th,64,8 2 drop;' : ''} }
      chain forward { type filter hook forward priority 0; policy drop; ct state established,related accept; jump miniupnpd; }
      chain prerouting { type nat hook prerouting priority -100; jump prerouting_miniupnpd; }
      chain postrouting { type nat hook postrouting priority 100; jump postrouting_miniupnpd; }
    }`;
  await succeed(['nft', '-f', k.file('router.nft', `${rules}\n`)]);
  // They forward nothing that is not mapped, which would stop a later test's tunnel.
  onTestFinished(() => succeed(['nft', REMOVE_RULES]));
  if (!via) return;
  const config = k.file(
    'miniupnpd.conf',
    [
      `ext_ifname=${behindNat ? 'cgnat' : 'wan'}`,
      'listening_ip=br0',
      behindNat ? '' : `ext_ip=${REPORTED_WAN}`,
      `http_port=${UPNP_PORT}`,
      `enable_natpmp=${via === 'UPnP' ? 'no' : 'yes'}`,
      `enable_upnp=${via === 'UPnP' || alsoUpnp ? 'yes' : 'no'}`,
      'secure_mode=yes',
      'ipv6_disable=yes',
      `minissdpdsocket=${process.env.LAB_DIR}/none.sock`,
      'uuid=11111111-2222-3333-4444-555555555555',
      `allow 1024-65535 ${LAN}.0/24 1-65535`,
      'deny 0-65535 0.0.0.0/0 0-65535\n',
    ].join('\n'),
  );
  k.router = k.start([process.env.MINIUPNPD, '-d', '-f', config, '-P', k.file('miniupnpd.pid', '')]);
  await k.router.says(/istening/);
}

/** The words of whoever answers a client on the WAN side: its name, its host and the client that it sees. */
export const callFromWan = (...target) => callFrom('wan', WAN, ...target);

export const whoAnswersWan = async (...target) => (await callFromWan(...target))[0];

export const answersWan = (name, ...target) =>
  expect.poll(() => whoAnswersWan(...target), { message: `WAN ${target}`, timeout: 60_000, interval: 300 }).toBe(name);

/** The outside ports in the router's own firewall. */
export async function mappedPorts() {
  const rules = await shell('nft -n list chain inet filter prerouting_miniupnpd');
  return [...new Set([...rules.matchAll(/dport (\d+)/g)].map(([, port]) => Number(port)))].sort((a, b) => a - b);
}
