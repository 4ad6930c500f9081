import ipaddr from 'ipaddr.js';
import { isLabelName } from '../../shared/kube/service.js';
import { portNumberIn } from '../../shared/model/ports.js';
import { canonicalRange, inRanges } from '../../shared/util/ip.js';
import { isKey } from './keys.js';
import type { Peer, Subnet, Tunnel } from './layout.js';
import { formatEndpoint, gatewayOf, parseSubnet } from './layout.js';

// One host's config, in WireGuard's format. The scripts in deploy/tunnel read it.

const HEADER = [
  '# Written by portlease tunnel, which rewrites it.',
  '[Interface]',
  // wg-quick would bring the tunnel up with no firewall.
  "PreUp = echo 'this is not for wg-quick: run setup.sh install with it' >&2; exit 1",
];

function textOf(privateKey: string | undefined, lines: string[]): string {
  return `${[...HEADER, ...(privateKey ? [`PrivateKey = ${privateKey}`] : []), ...lines].join('\n')}\n`;
}

export function vpsConfig({ endpoint, subnet, peers }: Tunnel, privateKey?: string): string {
  return textOf(privateKey, [
    `Address = ${gatewayOf(subnet)}/${subnet.prefix}`,
    `ListenPort = ${endpoint.port}`,
    `PublicHost = ${endpoint.host}`,
    ...peers.flatMap(({ node, publicKey, address }) => [
      '',
      '[Peer]',
      ...(node ? [`# node ${node}`] : []),
      `PublicKey = ${publicKey}`,
      `AllowedIPs = ${address}/32`,
    ]),
  ]);
}

export function nodeConfig({ endpoint, subnet }: Tunnel, { address, privateKey }: Peer, vpsPublicKey: string): string {
  return textOf(privateKey, [
    `Address = ${address}/${subnet.prefix}`,
    '',
    '[Peer]',
    `PublicKey = ${vpsPublicKey}`,
    `Endpoint = ${formatEndpoint(endpoint)}`,
    'AllowedIPs = 0.0.0.0/0',
    'PersistentKeepalive = 25',
  ]);
}

/** What a config of this or an earlier release says, whatever else people have added to it. */
export interface HostConfig {
  privateKey?: string;
  address: string;
  subnet: Subnet;
  /** The VPS's. */
  port?: number;
  peers: Peer[];
  /** The VPS's host, as either end has it, perhaps with a port. It is not checked. */
  endpoint?: string;
}

/** As in wg-quick, letter case and spaces don't matter, and a key may be repeated or have a list. */
function valuesOf(key: string, section: string): string[] {
  const lines = section.matchAll(new RegExp(`^[ \\t]*${key}[ \\t]*=([^#\\n]*)`, 'gim'));
  return [...lines].flatMap(([, list = '']) => list.split(',').map((value) => value.trim()));
}

/** Returns nothing if it has no address on a private network. */
export function parseHostConfig(text: string): HostConfig | undefined {
  const [own = '', ...sections] = text.split(/^[ \t]*\[Peer\]/im);
  const port = portNumberIn(valuesOf('ListenPort', own)[0] ?? '');
  const peersOn = (cidr: string): Peer[] => sections.flatMap((section) => peerIn(section, cidr) ?? []);
  // Of several addresses, the tunnel's is the one that the peers are next to.
  const [cidr] = valuesOf('Address', own)
    .filter(isUsable)
    .sort((a, b) => peersOn(b).length - peersOn(a).length);
  if (!cidr) return undefined;
  return {
    privateKey: valuesOf('PrivateKey', own).find(isKey),
    address: cidr.split('/')[0] ?? '',
    subnet: parseSubnet(canonicalRange(cidr)),
    port,
    peers: port ? peersOn(cidr) : [],
    endpoint: valuesOf('(?:PublicHost|Endpoint)', text)[0],
  };
}

function isUsable(cidr: string): boolean {
  try {
    return ipaddr.IPv4.isValidCIDRFourPartDecimal(cidr) && Boolean(parseSubnet(canonicalRange(cidr)));
  } catch {
    return false;
  }
}

function peerIn(section: string, cidr: string): Peer | undefined {
  const publicKey = valuesOf('PublicKey', section).find(isKey);
  const address = valuesOf('AllowedIPs', section)
    .map((each) => each.replace(/\/32$/, ''))
    .find((each) => ipaddr.IPv4.isValidFourPartDecimal(each) && inRanges([cidr])(each));
  const node = /^[ \t]*# node +(\S+)/im.exec(section)?.[1]?.toLowerCase();
  return publicKey && address
    ? { node: node?.split('.').every(isLabelName) ? node : undefined, address, publicKey }
    : undefined;
}
