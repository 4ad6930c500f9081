import { publicKeyOf } from './keys.js';
import type { Peer, Tunnel } from './layout.js';
import { formatEndpoint, gatewayOf } from './layout.js';
import { CLAMP_MSS, chain, DELETE_TABLE, HEADER, hooks, MTU, NEW_TABLE } from './wg-quick.js';

const MARK = '0x80';
const ROUTES = 5189;
const NOT_VISITORS =
  '{ 0.0.0.0/8, 10.0.0.0/8, 100.64.0.0/10, 127.0.0.0/8, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16 }';
const MARK_REPLIES = `ct direction reply ct mark and ${MARK} == ${MARK} meta mark set meta mark or ${MARK}`;

/** A node's wg-quick config. The VPS may reach only what kube-proxy forwards on the node's tunnel address. */
export function nodeConfig({ endpoint, subnet, vpsKey }: Tunnel, { address, privateKey }: Peer): string {
  const gateway = gatewayOf(subnet);
  const rules = [`to ${address} lookup ${ROUTES} priority 89`, `fwmark ${MARK}/${MARK} lookup ${ROUTES} priority 90`];
  const deleteRules = rules.map((rule) => `ip rule del ${rule} 2>/dev/null || true`);
  return [
    HEADER,
    '[Interface]',
    `PrivateKey = ${privateKey}`,
    `Address = ${address}/${subnet.prefix}`,
    `MTU = ${MTU}`,
    'Table = off',
    ...hooks(
      'PreUp',
      'Let in only visitors, only to this address, and only while it is not a local one. Mark their connections.',
      NEW_TABLE,
      ...chain('prerouting', 'type filter hook prerouting priority mangle', [
        `iifname "%i" ip daddr != ${address} drop`,
        `iifname "%i" ct state new ip saddr != ${gateway} ip saddr ${NOT_VISITORS} drop`,
        'iifname "%i" ct state new fib saddr type local drop',
        'iifname "%i" ct state new fib daddr type local drop',
        `iifname "%i" ct state new ct mark set ct mark or ${MARK}`,
        `iifname != "%i" ${MARK_REPLIES}`,
      ]),
      ...chain('output', 'type route hook output priority mangle', [MARK_REPLIES]),
    ),
    ...hooks(
      'PreUp',
      "Drop all that kube-proxy has not sent on to a Service's pod.",
      ...chain('input', 'type filter hook input priority filter', [
        'iifname "%i" ct state { established, related } accept',
        'iifname "%i" ct status dnat accept',
        'iifname "%i" drop',
      ]),
      ...chain('forward', 'type filter hook forward priority filter', [
        CLAMP_MSS,
        'iifname "%i" ct status dnat accept',
        'iifname "%i" drop',
      ]),
    ),
    ...hooks(
      'PostUp',
      'Send the replies to visitors back through the tunnel, and nothing else.',
      'echo 2 >/proc/sys/net/ipv4/conf/%i/rp_filter',
      `ip route add default dev %i table ${ROUTES}`,
      ...deleteRules,
      ...rules.map((rule) => `ip rule add ${rule}`),
    ),
    ...hooks(
      'PostUp',
      'Host ports and node ports match every address in the local routing table, so take this one out of it.',
      `ip route add local ${address} dev %i table ${ROUTES}`,
      `ip route del local ${address} dev %i table local`,
    ),
    ...hooks('PostDown', 'The routes go with the interface.', ...deleteRules, DELETE_TABLE),
    '',
    '[Peer]',
    `PublicKey = ${publicKeyOf(vpsKey)}`,
    `Endpoint = ${formatEndpoint(endpoint)}`,
    'AllowedIPs = 0.0.0.0/0',
    'PersistentKeepalive = 25',
    '',
  ].join('\n');
}
