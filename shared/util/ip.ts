import { isIP, isIPv4 } from 'node:net';
import ipaddr from 'ipaddr.js';

export function familyOf(addressOrRange: string): 'IPv4' | 'IPv6' {
  return addressOrRange.includes(':') ? 'IPv6' : 'IPv4';
}

/** An IP address in the one spelling that Kubernetes uses, or nothing if the text is not one. */
export function canonicalAddress(text: string): string | undefined {
  // ipaddr finds an invalid address by throwing, which is slow.
  return isIP(text.trim()) && ipaddr.isValid(text.trim()) ? ipaddr.process(text.trim()).toString() : undefined;
}

/** Kubernetes has long taken 192.0.2.5/24 and leading zeros, and from 1.36 refuses them in new objects. */
export function canonicalRange(range: string): string {
  // Kubernetes reads a leading zero as decimal, and ipaddr would read it as octal.
  const text = familyOf(range) === 'IPv4' ? range.replace(/\b0+(?=\d)/g, '') : range;
  if (!ipaddr.isValidCIDR(text)) return range;
  const kind = familyOf(text) === 'IPv4' ? ipaddr.IPv4 : ipaddr.IPv6;
  return `${kind.networkAddressFromCIDR(text)}/${ipaddr.parseCIDR(text)[1]}`;
}

/** A test for addresses in any of these CIDR ranges. Entries that are not ranges match nothing. */
export function inRanges(ranges: string[]): (address: string | undefined) => boolean {
  const parsed = ranges
    .map(canonicalRange)
    .filter((range) => ipaddr.isValidCIDR(range))
    .map((range) => ipaddr.parseCIDR(range));
  return (address) => {
    if (!address || !ipaddr.isValid(address)) return false;
    const ip = ipaddr.process(address);
    return parsed.some(([network, bits]) => network.kind() === ip.kind() && ip.match(network, bits));
  };
}

const NOT_ON_THE_INTERNET = ['private', 'uniqueLocal', 'carrierGradeNat', 'unspecified', 'loopback', 'linkLocal'];

export function isPublicAddress(address: string): boolean {
  return isIP(address) !== 0 && !NOT_ON_THE_INTERNET.includes(ipaddr.process(address).range());
}

export function isPublicIPv4(address: string): boolean {
  return isIPv4(address) && isPublicAddress(address);
}

export function endpoint(address: string, port: number | string): string {
  return address.includes(':') ? `[${address}]:${port}` : `${address}:${port}`;
}
