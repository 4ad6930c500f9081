import { staysPrivate } from '../../shared/addresses/private-services.js';
import { withinLimit } from '../../shared/annotations/limits.js';
import { entriesIn, PortList } from '../../shared/annotations/port-list.js';
import type { Service, ServicePort } from '../../shared/kube/objects.js';
import { isHostName, isLabelName, portsOf } from '../../shared/kube/service.js';
import type { HostName, HostNameProblem, Scheme } from './host-name.js';
import { isWebPort, SCHEMES, WEB_PORTS } from './host-name.js';

export const HOST = 'portlease.dev/host';

/** Written by portlease: the URL of each port that the Service's host name serves. */
export const ASSIGNED_URLS = 'portlease.dev/assigned-urls';

/** With one of these, external-dns writes records for the addresses in a Service's status. */
export const EXTERNAL_DNS_HOSTNAMES = [
  'external-dns.kubernetes.io/hostname',
  'external-dns.alpha.kubernetes.io/hostname',
];

/** On a route that portlease writes, if its name may answer visitors from the Internet. */
export const PUBLIC_LABEL = 'portlease.dev/public';

/** Which controller is to serve a route that has no field for its class. */
export const INGRESS_CLASS = 'kubernetes.io/ingress.class';

export const ENTRY_POINTS = 'traefik.ingress.kubernetes.io/router.entrypoints';

/** On an Ingress: has cert-manager make a Certificate for each of its `tls` entries. */
export const CLUSTER_ISSUER = 'cert-manager.io/cluster-issuer';

/** What a Service asks of its host name. */
export interface HostRequest {
  /** Whether its owner asked for a name. Otherwise, unless it has a `name`, it gets one only for a port that was moved. */
  isExplicit: boolean;
  /** One label or a whole name. Missing if the Service's own name will do. */
  name?: string;
  ports: HostName['ports'];
}

/** The name of portlease's own page, which is the one Service that stays private. */
const OWN_NAME = 'portlease';

// YAML's words, and those that people write in their place. None of them is ever a name.
const YES = ['true', 'yes', 'y', 'on', '1', 'enable', 'enabled', 'auto', 'always'];
const NO = ['false', 'no', 'n', 'off', '0', 'disable', 'disabled', 'none', 'never', 'null'];

/** As a service mesh tells it: by `appProtocol`, or else by the first word of the port's name. */
function schemeOf({ port, name = '', appProtocol }: ServicePort): Scheme {
  const protocol = (appProtocol ?? name).toLowerCase();
  return port === WEB_PORTS.https || /^(https|tls|(kubernetes\.io\/)?wss)(-|$)/.test(protocol) ? 'https' : 'http';
}

/** The scheme of a port that says that it speaks HTTP. */
export function declaredScheme({ protocol, name = '', appProtocol = name }: ServicePort): string | undefined {
  return protocol === 'TCP' ? /^(https?)(-|$)/i.exec(appProtocol)?.[1]?.toLowerCase() : undefined;
}

/** Where both speak TLS, 443 is the one that is served. */
function bySchemes(ports: ServicePort[]): HostName['ports'] {
  return Object.fromEntries(ports.toSorted((a, b) => a.port - b.port).map((port) => [schemeOf(port), port.port]));
}

/** Nothing if it opts out, or has no web port and does not ask. */
export function hostRequestOf(service: Service): HostRequest | HostNameProblem | undefined {
  const value = withinLimit(service, HOST)?.toLowerCase();
  const tcp = portsOf(service).filter(({ protocol }) => protocol === 'TCP');
  if (value === undefined && staysPrivate(service)) return { isExplicit: false, name: OWN_NAME, ports: bySchemes(tcp) };
  if (value === undefined) {
    const usual = onWebPorts(tcp);
    return usual.length > 0 ? { isExplicit: false, ports: bySchemes(usual) } : undefined;
  }
  const request = parseHost(value, tcp);
  return typeof request === 'string' ? { code: 'bad-host', value, why: request } : request;
}

type HostFault = Extract<HostNameProblem, { code: 'bad-host' }>['why'];

/** One entry of the annotation: `shop`, `true` or `http=shop`. */
interface HostEntry {
  name: string;
  /** Names one of the Service's ports. */
  port?: string;
  isMalformed: boolean;
}

function parseHost(value: string, tcp: ServicePort[]): HostRequest | HostFault | undefined {
  const entries = entriesIn(value).map(parseEntry);
  if (entries.length === 0) return 'not-a-name';
  const asking = entries.filter(({ name }) => !NO.includes(name));
  if (asking.length === 0) return undefined;

  const [name = '', other] = new Set(asking.map(({ name }) => (YES.includes(name) ? 'true' : name.replace(/\.$/, ''))));
  const isName = name.split('.').every(isLabelName) && name.length <= 253;
  if (!isName || entries.some(({ isMalformed }) => isMalformed)) return 'not-a-name';
  if (other !== undefined) return 'two-names';

  const ports = portsAskedBy(asking, tcp);
  if (typeof ports === 'string') return ports;
  if (!ports.http && !ports.https) return 'no-web-port';
  return { isExplicit: true, name: name === 'true' ? undefined : name, ports };
}

function parseEntry(entry: string): HostEntry {
  const sides = entry.split('=').map((side) => side.trim());
  return { name: sides.at(-1) ?? '', port: sides.at(-2), isMalformed: sides.length > 2 };
}

/** An entry that names no port means the Service's only TCP port, or else its ports 80 and 443. */
function portsAskedBy(entries: HostEntry[], tcp: ServicePort[]): HostName['ports'] | HostFault {
  const named = new Set<ServicePort>();
  for (const entry of entries) {
    if (entry.port === undefined) continue;
    const [selected, second] = new PortList(tcp).select(entry.port).ports;
    const port = tcp.find((each) => each === selected);
    if (!port || second) return 'unknown-port';
    named.add(port);
  }
  const namedByScheme = bySchemes([...named]);
  if (Object.keys(namedByScheme).length < named.size) return 'two-ports';
  if (entries.every(({ port }) => port !== undefined)) return namedByScheme;
  return { ...bySchemes(tcp.length === 1 ? tcp : onWebPorts(tcp)), ...namedByScheme };
}

function onWebPorts(ports: ServicePort[]): ServicePort[] {
  return ports.filter(({ port }) => isWebPort(port));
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
