import { isIPv4, isIPv6 } from 'node:net';
import { shellWord } from '../io/output.js';
import type { Endpoint, Subnet, Tunnel } from './layout.js';
import { formatSubnet, gatewayOf } from './layout.js';
import { CLAMP_MSS, chain, DELETE_TABLE, HEADER, hooks, MTU, NEW_TABLE, TABLE } from './wg-quick.js';

const PCP_PORT = 5351;
const RUN = '/run/portlease-%i';
const WAN = `"$(cat ${RUN}/wan)"`;
const FORWARDING = `/proc/sys/net/ipv4/conf/${WAN}/forwarding`;
const NOT_PUBLIC =
  '^(0|10|127|169[.]254|172[.](1[6-9]|2[0-9]|3[01])|192[.]168|100[.](6[4-9]|[7-9][0-9]|1[01][0-9]|12[0-7]))[.]';

/** The line that marks a node's section, and that `readFolder` finds it by. */
export const NODE_COMMENT = '# node';

/** The VPS's wg-quick config. It makes the VPS a PCP router for the nodes, and nothing more. */
export function vpsConfig({ endpoint, subnet, vpsKey, peers }: Tunnel): string {
  const hostFirewall = [
    'FORWARD -o %i',
    'FORWARD -i %i',
    `INPUT -i %i -p udp --dport ${PCP_PORT}`,
    `INPUT -p udp --dport ${endpoint.port}`,
  ];
  return [
    HEADER,
    '[Interface]',
    `PrivateKey = ${vpsKey}`,
    `Address = ${gatewayOf(subnet)}/${subnet.prefix}`,
    `ListenPort = ${endpoint.port}`,
    `MTU = ${MTU}`,
    ...hooks(
      'PreUp',
      'Find the public interface and address. Behind one-to-one NAT the address is on no interface.',
      "command -v miniupnpd >/dev/null || { echo 'miniupnpd is missing: install miniupnpd-nftables' >&2; exit 1; }",
      `mkdir -p -m 700 ${RUN}; ip -4 route show default | grep -o ' dev [^ ]*' | awk 'NR == 1 { print $2 }' >${RUN}/wan`,
      `{ ${publicAddresses(endpoint)}; true; } | awk '$1 !~ /${NOT_PUBLIC}/ && !found++ { print $1 }' >${RUN}/address`,
      `[ -s ${RUN}/address ] || { echo 'no public IPv4 address was found: give it to portlease tunnel as --endpoint' >&2; exit 1; }`,
    ),
    ...hooks(
      'PreUp',
      'Forward only mapped ports. The nodes get no way out, and nothing of this host but PCP.',
      NEW_TABLE,
      ...rules(subnet),
    ),
    ...hooks(
      'PostUp',
      'Turn forwarding on. If it was off, it stays off for all but the tunnel.',
      `[ -e ${RUN}/forwarding ] || cat ${FORWARDING} >${RUN}/forwarding`,
      `grep -q 1 ${RUN}/forwarding || nft add rule ${TABLE} forward iifname '"'${WAN}'"' drop`,
      `echo 1 | tee ${FORWARDING} >/proc/sys/net/ipv4/conf/%i/forwarding`,
    ),
    ...hooks(
      'PostUp',
      "If the host has a firewall of its own, as with ufw, Docker or Oracle's images, leave the tunnel to the rules above.",
      `if iptables -S 2>/dev/null | grep -E 'DROP|REJECT' >/dev/null; then ${hostFirewall.map((rule) => `iptables -I ${rule} -m comment --comment portlease -j ACCEPT;`).join(' ')} fi`,
    ),
    ...hooks('PostUp', "miniupnpd's settings.", `printf '%s\\n' ${settings().join(' ')} >${RUN}/settings`),
    ...hooks(
      'PostUp',
      'Run miniupnpd. It would give away ports that this host listens on, so restart it with those denied whenever they change.',
      ...supervisor(subnet).map((line, index) => `echo ${shellWord(line)} ${index === 0 ? '>' : '>>'}${RUN}/run`),
      `setsid bash ${RUN}/run </dev/null >/dev/null 2>&1 & echo $! >${RUN}/run.pid`,
    ),
    ...hooks(
      'PreDown',
      'Undo all of that.',
      `kill "$(cat ${RUN}/run.pid)" && timeout 10 flock ${RUN}/run true || true`,
      `cat ${RUN}/forwarding >${FORWARDING} || true`,
      hostFirewall
        .map((rule) => `iptables -D ${rule} -m comment --comment portlease -j ACCEPT 2>/dev/null || true`)
        .join('; '),
    ),
    `PostDown = ${DELETE_TABLE}; rm -rf ${RUN}`,
    ...peers.flatMap(({ node, publicKey, address }) => [
      '',
      '[Peer]',
      `${NODE_COMMENT} ${node}`,
      `PublicKey = ${publicKey}`,
      `AllowedIPs = ${address}/32`,
    ]),
    '',
  ].join('\n');
}

/** Commands that print candidates, the best first. A host's own name often leads to loopback in /etc/hosts. */
function publicAddresses({ host }: Endpoint): string {
  if (isIPv4(host)) return `echo ${host}`;
  const onInterface = `ip -4 -o addr show dev ${WAN} | awk -F'[ /]+' '{ print $4 }'`;
  return isIPv6(host) ? onInterface : `set +e; getent ahostsv4 ${host}; getent -s dns ahostsv4 ${host}; ${onInterface}`;
}

function rules(subnet: Subnet): string[] {
  return [
    ...['mapped_in', 'mapped_out', 'mapped_forward'].flatMap((name) => chain(name)),
    ...chain('prerouting', 'type nat hook prerouting priority dstnat - 1', [
      // This covers a new listener until miniupnpd has been told of it.
      'socket wildcard <= 1 return',
      'iifname != "%i" fib daddr type local jump mapped_in',
    ]),
    ...chain('input', 'type filter hook input priority filter', [
      `iifname != { "%i", "lo" } ip daddr ${formatSubnet(subnet)} drop`,
      'iifname != "%i" accept',
      'ct state { established, related } accept',
      `ip daddr ${gatewayOf(subnet)} udp dport ${PCP_PORT} accept`,
      `ip daddr ${gatewayOf(subnet)} icmp type echo-request accept`,
      'drop',
    ]),
    ...chain('forward', 'type filter hook forward priority filter', [
      CLAMP_MSS,
      'iifname "%i" ct direction reply accept',
      'iifname "%i" drop',
      'oifname "%i" ct status dnat accept',
      'oifname "%i" drop',
    ]),
  ];
}

function settings(): string[] {
  return [
    `ext_ifname=${WAN}`,
    `ext_ip="$(cat ${RUN}/address)"`,
    'listening_ip=%i',
    'enable_natpmp=yes',
    'enable_upnp=no',
    'secure_mode=yes',
    'ipv6_disable=yes',
    'upnp_table_name=portlease',
    'upnp_nat_table_name=portlease',
    'upnp_nat_chain=mapped_in',
    'upnp_nat_postrouting_chain=mapped_out',
    'upnp_forward_chain=mapped_forward',
    'uuid=00000000-0000-4000-8000-000000000000',
  ];
}

/**
 * A bash script, line by line. It acts on a list of ports once it has seen it twice, since a client's UDP socket soon
 * goes. It and miniupnpd hold a lock on the script, which tells `wg-quick down` when both have ended.
 */
function supervisor(subnet: Subnet): string[] {
  const ownOnly = `$5 !~ /^(127[.]|[[]::1]|${gatewayOf(subnet).replaceAll('.', '[.]')}:)/`;
  return [
    `cd ${RUN}; exec 9<run; flock 9; trap "stop; exit" TERM`,
    'stop() { if running; then kill $(cat pid); fi; while running; do sleep 0.1; done; }',
    'running() { grep -qs "(miniupnpd) [^Z]" /proc/$(cat pid 2>/dev/null || echo none)/stat; }',
    `listening() { { echo 22; ss -Hltun | awk '${ownOnly} { sub(/.*:/, "", $5); print $5 }'; } | sort -un; }`,
    'while true; do',
    '  before=$ports; ports=$(listening)',
    '  if ! running || { [ "$ports" = "$before" ] && [ "$ports" != "$denied" ]; }; then',
    `    stop; denied=$ports; for chain in mapped_in mapped_out mapped_forward; do nft flush chain ${TABLE} $chain; done`,
    '    { cat settings; printf "deny %s 0.0.0.0/0 0-65535\\n" $denied; } >miniupnpd.conf',
    `    printf "%s\\n" "allow 1-65535 ${formatSubnet(subnet)} 1-65535" "deny 0-65535 0.0.0.0/0 0-65535" >>miniupnpd.conf`,
    '    miniupnpd -f "$PWD/miniupnpd.conf" -P "$PWD/pid"',
    '  fi',
    '  sleep 2',
    'done',
  ];
}
