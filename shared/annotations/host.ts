import type { Service } from '../kube/objects.js';
import { isHostName, isLabelName, portsOf } from '../kube/service.js';
import type { HostName, HostNameProblem } from '../model/host-name.js';
import { SCHEMES, WEB_PORTS } from '../model/host-name.js';
import { withinLimit } from './limits.js';
import { ASSIGNED_URLS, HOST } from './names.js';
import { entriesIn, PortList } from './port-list.js';

/** What a Service asks of its host name. */
export interface HostRequest {
  /** Whether its owner asked for a name. Otherwise it gets one only for a port that was moved. */
  isExplicit: boolean;
  /** One label or a whole name. Missing if the Service's own name will do. */
  name?: string;
  ports: HostName['ports'];
}

/** Nothing if it opts out, or has no web port and does not ask. */
export function hostRequestOf(service: Service): HostRequest | HostNameProblem | undefined {
  const value = withinLimit(service, HOST)?.toLowerCase();
  if (value === 'false') return undefined;
  const tcp = portsOf(service).filter(({ protocol }) => protocol === 'TCP');
  const ports: HostName['ports'] = {};
  for (const scheme of SCHEMES)
    if (tcp.some(({ port }) => port === WEB_PORTS[scheme])) ports[scheme] = WEB_PORTS[scheme];
  if (value === undefined) return ports.http || ports.https ? { isExplicit: false, ports } : undefined;

  const [written = '', key, ...rest] = value
    .split('=')
    .map((side) => side.trim())
    .reverse();
  const name = written.replace(/\.$/, '');
  if (rest.length > 0 || !name.split('.').every(isLabelName) || name.length > 253)
    return { code: 'bad-host', value, why: 'not-a-name' };
  if (key !== undefined) {
    const [named, other] = new PortList(tcp).select(key).ports;
    const port = tcp.find((each) => each === named);
    if (!port || other) return { code: 'bad-host', value, why: 'unknown-port' };
    const speaksTls = port.port === WEB_PORTS.https || [port.name, port.appProtocol].includes('https');
    ports[speaksTls ? 'https' : 'http'] = port.port;
  }
  if (!ports.http && !ports.https) return { code: 'bad-host', value, why: 'no-web-port' };
  return { isExplicit: true, name: name === 'true' ? undefined : name, ports };
}

export function formatUrls(urls: Map<string, string>): string {
  return [...urls].map((entry) => entry.join('=')).join();
}

/** By `portName`. Anyone can write this annotation, so an invalid entry is skipped. */
export function assignedUrls(service: Service): Map<string, string> {
  const entries = entriesIn(withinLimit(service, ASSIGNED_URLS)).slice(0, SCHEMES.length);
  return new Map(
    entries.flatMap((entry) => {
      const [, port, url, name = ''] = /^(\d+\/TCP)=(https?:\/\/(.+))$/.exec(entry) ?? [];
      return port && url && isHostName(name) ? [[port, url]] : [];
    }),
  );
}

export function assignedName(service: Service): string | undefined {
  const [url] = assignedUrls(service).values();
  return url?.split('//')[1];
}
