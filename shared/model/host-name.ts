import type { ServiceKey } from '../kube/service.js';

/** The domain that multicast DNS serves. */
export const LOCAL_DOMAIN = 'local';

export type Scheme = 'http' | 'https';
export const WEB_PORTS: Record<Scheme, number> = { http: 80, https: 443 };
export const SCHEMES = ['http', 'https'] as const;

/** A LoadBalancer Service of the ingress controller. */
export interface IngressService {
  key: ServiceKey;
  /** The addresses and host names in its status. */
  shown: string[];
  families: string[];
  asksForRouter: boolean;
}

export interface IngressController {
  className: string;
  isTraefik: boolean;
  /** Whether it can pass TLS through by SNI, which needs Traefik's CRD. */
  passesTls: boolean;
  services: IngressService[];
}

/** Why a pool's names have no ingress controller to lead to. */
export type IngressFault =
  | { code: 'ingress-forbidden' }
  | { code: 'no-ingress-class'; asked?: string; known: string[] }
  | { code: 'no-ingress-service'; className: string; asked?: ServiceKey };

/** What the cluster's IngressClasses and Ingresses say. */
export interface Ingresses {
  /** By pool. */
  controllers: Map<string, IngressController | IngressFault>;
  /** By host or wildcard: an Ingress that is not portlease's and has it, as `namespace/name`. */
  claims: Map<string, string>;
}

/** A Service's name, and how the ingress controller sends it there. */
export interface HostName {
  name: string;
  /** The Service's own TCP port for each scheme. */
  ports: Partial<Record<Scheme, number>>;
  controller: IngressController;
  ingress: IngressService;
  /** Another device answers for it. The Service keeps its claim, and has no route meanwhile. */
  isTakenOnLan: boolean;
}

export type HostNameProblem =
  | IngressFault
  | { code: 'bad-host'; value: string; why: 'not-a-name' | 'unknown-port' | 'no-web-port' }
  | { code: 'host-outside-domain'; name: string; domain: string }
  | { code: 'host-not-allowed'; pool: string; namespace: string }
  | { code: 'host-has-source-ranges' }
  | { code: 'host-needs-consent'; ingress: ServiceKey }
  | { code: 'web-port-not-ingress'; port: number; holder?: ServiceKey; ingress: ServiceKey }
  | { code: 'no-tls-passthrough' }
  | { code: 'host-in-ingress'; name: string; ingress: string }
  | { code: 'host-contested'; name: string; ingress: string }
  | { code: 'host-taken-on-lan'; name: string }
  | { code: 'host-unanswered'; name: string; address?: string };

export function isLocalName(name: string): boolean {
  return name.endsWith(`.${LOCAL_DOMAIN}`);
}

/** The name, unless another device has it. */
export function routed(hostName: HostName | undefined): HostName | undefined {
  return hostName?.isTakenOnLan ? undefined : hostName;
}

/** The URL of each port that the name serves, by `portName`. Plain HTTP comes first. */
export function urlsOf(hostName: HostName | undefined): Map<string, string> {
  const { name, ports } = routed(hostName) ?? {};
  return new Map(
    SCHEMES.flatMap((scheme) => (ports?.[scheme] ? [[`${ports[scheme]}/TCP`, `${scheme}://${name}`]] : [])),
  );
}
