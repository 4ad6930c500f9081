import { isIP } from 'node:net';
import type { Grant } from '../allocator/ports.js';
import { portName } from '../allocator/ports.js';
import { familyOf } from '../ip.js';
import type { DnsRecord, Service } from '../kube/objects.js';
import { portsOf } from '../kube/service.js';
import type { SrvWish } from './wishes.js';

/** The data of the published ConfigMap. `grants` are the ports that the status shows, in the order of `spec.ports`. */
export function outsideValues(service: Service, host: string, grants: Grant[]): Record<string, string> {
  const names = new Map(portsOf(service).map((port) => [portName(port), port.name]));
  const byName = grants.flatMap((grant) => {
    const name = names.get(portName(grant));
    return name ? [[`OUTSIDE_PORT_${name.toUpperCase().replaceAll('-', '_')}`, `${grant.outside}`]] : [];
  });
  // A later entry wins: a number over a name made of digits, and the first of two protocols over the second.
  const byNumber = grants.map(({ port, outside }) => [`OUTSIDE_PORT_${port}`, `${outside}`]).reverse();
  return { ...Object.fromEntries([...byName, ...byNumber]), OUTSIDE_HOST: host, OUTSIDE_PORT: `${grants[0]?.outside}` };
}

/** The SRV records, and the address records of those targets that are among the Service's own `names`. */
export function dnsRecords(wishes: SrvWish[], names: string[], shown: string[], grants: Grant[]): DnsRecord[] {
  const records = new Map<string, DnsRecord>();
  const add = (dnsName: string, recordType: string, target: string): void => {
    const targets = records.get(`${dnsName} ${recordType}`)?.targets ?? [];
    records.set(`${dnsName} ${recordType}`, { dnsName, recordType, targets: [...new Set([...targets, target])] });
  };
  const shownName = shown.find((address) => !isIP(address));
  for (const { port, name, host } of wishes) {
    const grant = grants.find((each) => portName(each) === portName(port));
    if (!grant) continue;
    // An SRV record's target must not be a CNAME, so a host name in the status is used as it is.
    add(name, 'SRV', `0 50 ${grant.outside} ${shownName ?? host}.`);
    if (shownName || !names.includes(host)) continue;
    for (const address of shown) add(host, familyOf(address) === 'IPv6' ? 'AAAA' : 'A', address);
  }
  return [...records.values()];
}
